"""Small videos for tests, and ways to read them back."""

from fractions import Fraction

import av
import cv2
import numpy as np

from dehaze_nb.samples import sample

STREET = cv2.resize(sample("aerial_town", 400), (320, 180), interpolation=cv2.INTER_AREA)
SMALL = cv2.resize(cv2.blur(STREET, (15, 15)), (64, 48), interpolation=cv2.INTER_AREA)
EVEN = list(range(0, 400, 40))


def write_still_clip(path, image, frames):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=25, width=image.shape[1], height=len(image))
        for _ in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())


def make_clip(
    path, image=SMALL, times=EVEN, codec="libx264", sound=None, turn=None, notes=(), **tags
):
    """A clip with frames at `times` milliseconds, of one image or a list of them.

    `notes` are the file's tags, and `tags` are attributes of its video stream.
    """
    images = image if isinstance(image, list) else [image] * len(times)
    unit = Fraction(1, 1000 if path.suffix in (".mp4", ".mov", ".mkv", ".ts") else 25)
    options = {"movflags": "use_metadata_tags"} if notes else {}
    with av.open(path, "w", container_options=options) as file:
        file.metadata.update(notes, title="Brücke")
        video = file.add_stream(codec, 25, {"crf": "8"} if "x26" in codec else {}, time_base=unit)
        video.codec_context.height, video.codec_context.width = images[0].shape[:2]
        for key, value in tags.items():
            setattr(video.codec_context, key, value)
        if turn:
            video.set_display_rotation(*turn)
        audio = sound and file.add_stream(sound, 48000, layout="mono")
        for time, picture in zip(times, images, strict=True):
            frame = av.VideoFrame.from_ndarray(picture).reformat(
                format=video.codec_context.pix_fmt,
                dst_colorspace=tags.get("colorspace"),
                dst_color_range=tags.get("color_range"),
            )
            frame.pts, frame.time_base = round(Fraction(time, 1000) / unit), unit
            file.mux(video.encode(frame))
        file.mux(video.encode())
        if audio:
            tone = np.sin(np.arange(19200, dtype=np.float32) / 16)[None] / 2
            frame = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
            frame.sample_rate, frame.pts = 48000, 48 * times[0]
            file.mux([*audio.encode(frame), *audio.encode()])
    return path


def frames_of(path):
    with av.open(path) as file:
        return list(file.decode(video=0))


def pixels(frame):
    return frame.reformat(format="gbrp16le").to_ndarray() / 257


def sound_packets(path):
    with av.open(path) as file:
        return [(bytes(p), p.pts * p.time_base) for p in file.demux(audio=0) if p.size]
