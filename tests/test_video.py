"""Video files keep everything but their haze, and streams of frames are steady."""

import errno
import threading
from fractions import Fraction
from itertools import count, islice

import av
import cv2
import numpy as np
import pytest
import torch

import dehaze_nb
from dehaze_nb.cli import main
from dehaze_nb.errors import DehazeError
from dehaze_nb.inference.containers import CONTAINERS
from dehaze_nb.inference.dehazer import Dehazer
from dehaze_nb.inference.description import Description
from dehaze_nb.inference.methods import load
from dehaze_nb.inference.streams import VideoWriter
from dehaze_nb.inference.transcode import transcode
from dehaze_nb.inference.video import dehaze_frames, dehaze_video
from dehaze_nb.networks.base import MapNetwork
from dehaze_nb.pictures.arrays import from_float, to_float
from dehaze_nb.samples import sample

STREET = cv2.resize(sample("aerial_town", 400), (320, 180), interpolation=cv2.INTER_AREA)
SMALL = cv2.resize(cv2.blur(STREET, (15, 15)), (64, 48), interpolation=cv2.INTER_AREA)
EVEN = list(range(0, 400, 40))


@pytest.fixture(scope="module")
def fast():
    return load("fast", device="cpu")


def make_clip(path, image=SMALL, times=EVEN, codec="libx264", sound=None, turn=None, **tags):
    """A still clip with frames at `times` milliseconds. `tags` are attributes of its stream."""
    unit = Fraction(1, 25 if path.suffix == ".avi" else 1000)
    with av.open(path, "w") as file:
        file.metadata["title"] = "Brücke"
        video = file.add_stream(codec, 25, {"crf": "8"}, time_base=unit)
        video.height, video.width = image.shape[:2]
        for key, value in tags.items():
            setattr(video.codec_context, key, value)
        if turn:
            video.set_display_rotation(*turn)
        audio = sound and file.add_stream(sound, 44100, layout="mono")
        for time in times:
            frame = av.VideoFrame.from_ndarray(image).reformat(
                format=video.pix_fmt,
                dst_colorspace=tags.get("colorspace"),
                dst_color_range=tags.get("color_range"),
            )
            frame.pts, frame.time_base = round(Fraction(time, 1000) / unit), unit
            file.mux(video.encode(frame))
        file.mux(video.encode())
        if audio:
            tone = np.sin(np.arange(17640, dtype=np.float32) / 16)[None] / 2
            frame = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
            frame.sample_rate, frame.pts = 44100, 0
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


def test_the_command_keeps_count_times_sound_and_tags(tmp_path, fast):
    times = [0, 33, 67, 70, 200, 233, 900, 933]
    source = make_clip(tmp_path / "in 100%d: ü.mp4", times=times, sound="aac")
    target = tmp_path / "out.mp4"
    assert main(["run", str(source), "-o", str(target)]) == 0
    assert [round(1000 * frame.time) for frame in frames_of(target)] == times
    assert sound_packets(target) == sound_packets(source)
    with av.open(source) as before, av.open(target) as after:
        assert (
            after.metadata["title"] == "Brücke" and abs(after.duration - before.duration) < 10_000
        )
    assert (
        np.abs(pixels(frames_of(target)[0]) - fast(SMALL)).mean()
        < np.abs(pixels(frames_of(source)[0]) - fast(SMALL)).mean() / 2
    )


@pytest.mark.filterwarnings("ignore:.*audio stream 1 is left out")
@pytest.mark.parametrize("suffix", sorted(CONTAINERS))
def test_every_container_is_written_and_read(suffix, tmp_path):
    source, there = make_clip(tmp_path / "in.mkv", sound="pcm_s16le"), tmp_path / f"there{suffix}"
    back = tmp_path / "back.mkv"
    assert transcode(source, there) == transcode(there, back) == len(EVEN)
    with av.open(there) as file:
        assert file.streams.video[0].guessed_rate == 25
    np.testing.assert_allclose(np.diff([frame.time for frame in frames_of(back)]), 0.04, atol=2e-3)
    if CONTAINERS[suffix].audio_encoder is None:
        return
    with av.open(back) as file:
        sound = list(file.decode(audio=0))
    assert sum(part.samples / part.sample_rate for part in sound) == pytest.approx(0.4, abs=0.07)
    assert abs(sound[0].time - frames_of(back)[0].time) < 0.03


def test_avi_with_reordered_frames_keeps_an_even_pace(tmp_path):
    transcode(make_clip(tmp_path / "in.avi"), target := tmp_path / "out.mp4")
    np.testing.assert_allclose(np.diff([frame.time for frame in frames_of(target)]), [0.04] * 9)


@pytest.mark.parametrize("turn", [(90,), (180,), (-90,), (0, True)])
def test_rotation_is_kept_and_the_method_sees_the_frame_upright(turn, tmp_path):
    source, seen = make_clip(tmp_path / "in.mp4", times=[0], turn=turn), []
    transcode(source, tmp_path / "out.mov", lambda rgb: seen.append(rgb.copy()) or rgb)
    (before,), (after,) = frames_of(source), frames_of(tmp_path / "out.mov")
    assert bytes(after.side_data["DISPLAYMATRIX"]) == bytes(before.side_data["DISPLAYMATRIX"])
    shown = np.rot90(pixels(before), turn[0] // 90)[:, :: -1 if turn[1:] else 1]
    assert np.abs(seen[0] - shown).mean() < 1.5
    transcode(source, tmp_path / "plain.mov")
    assert np.array_equal(pixels(after), pixels(*frames_of(tmp_path / "plain.mov")))


@pytest.mark.parametrize(
    "tags",
    [
        {"colorspace": 1, "color_range": 1, "color_primaries": 1, "color_trc": 1},
        {"colorspace": 6, "color_range": 2, "sample_aspect_ratio": Fraction(4, 3)},
        {"colorspace": 9, "color_range": 1, "color_primaries": 9, "pix_fmt": "yuv420p10le"},
        {"colorspace": 1, "color_range": 2, "pix_fmt": "yuv422p10le"},
    ],
)
def test_colours_and_their_tags_are_kept(tags, tmp_path):
    colour, seen = np.full((32, 32, 3), (200, 40, 90), np.uint8), []
    source, target = make_clip(tmp_path / "in.mp4", colour, [0], **tags), tmp_path / "out.mp4"
    transcode(source, target, lambda rgb: seen.append(rgb.copy()) or rgb)
    assert seen[0].dtype == (np.uint16 if "pix_fmt" in tags else np.uint8)
    assert np.abs(255 * to_float(seen[0]) - colour).max() < 3
    assert np.abs(pixels(frames_of(target)[0]) - pixels(frames_of(source)[0])).max() < 2
    with av.open(target) as file:
        assert {key: getattr(file.streams.video[0].codec_context, key) for key in tags} == tags


@pytest.mark.parametrize(
    ("codec", "layout"),
    [("ffv1", "yuv420p"), ("ffv1", "gray"), ("png", "rgb24"), ("mjpeg", "yuvj420p")],
)
def test_odd_sizes_and_other_formats_keep_their_picture(codec, layout, tmp_path):
    image, target = SMALL[:37, :51].copy(), tmp_path / "out.mp4"
    source = make_clip(tmp_path / "in.avi", image, [0, 40], codec, pix_fmt=layout)
    seen, before = [], pixels(frames_of(source)[0])
    assert transcode(source, target, lambda rgb: seen.append(rgb.copy()) or rgb) == 2
    assert np.abs(seen[0] - before).mean() < 1
    assert abs((pixels(frames_of(target)[0]) - before).mean()) < 0.5


@pytest.mark.parametrize(
    ("codec", "layout", "size"),
    [
        ("ffv1", "yuv420p", (319, 179)),
        ("ffv1", "gray", (320, 180)),
        ("ffv1", "yuv422p10le", (320, 180)),
        ("png", "rgb24", (320, 180)),
        ("mjpeg", "yuvj420p", (320, 180)),
    ],
)
def test_a_frame_is_dehazed_as_a_photo_is(codec, layout, size, tmp_path, fast):
    source = make_clip(tmp_path / "in.avi", cv2.resize(STREET, size), [0], codec, pix_fmt=layout)
    dehaze_video(source, tmp_path / "out.mkv", fast)
    transcode(source, tmp_path / "by_rgb.mkv", fast)
    got, expected = (pixels(*frames_of(tmp_path / name)) for name in ("out.mkv", "by_rgb.mkv"))
    change = np.abs(expected - pixels(*frames_of(source))).mean()
    assert change > 10 and np.abs(cv2.blur(got - expected, (5, 5))).mean() < change / 10


def test_a_clear_clip_comes_out_as_a_plain_transcode_does(tmp_path, fast):
    source = make_clip(tmp_path / "in.mp4", cv2.resize(sample("peaks"), (256, 160)))
    dehaze_video(source, tmp_path / "out.mp4", fast)
    transcode(source, tmp_path / "plain.mp4")
    assert (tmp_path / "out.mp4").read_bytes() == (tmp_path / "plain.mp4").read_bytes()


def test_subtitles_and_chapters_are_kept_or_warned_of(tmp_path):
    (lines := tmp_path / "lines.srt").write_text("1\n00:00:00,100 --> 00:00:00,300\nFog\n")
    source, unit = tmp_path / "in.mkv", Fraction(1, 1000)
    with av.open(make_clip(tmp_path / "plain.mkv")) as clip, av.open(lines) as text:
        with av.open(source, "w") as file:
            parts = [
                (part, file.add_stream_from_template(part.streams[0], True))
                for part in (clip, text)
            ]
            title = {"title": "Bridge"}
            file.set_chapters([dict(id=1, start=0, end=300, time_base=unit, metadata=title)])
            for part, stream in parts:
                for packet in filter(bytes, part.demux()):
                    packet.stream = stream
                    file.mux(packet)
    transcode(source, tmp_path / "out.mkv")
    with pytest.warns(UserWarning, match="subtitle stream 1 is left out"):
        transcode(source, tmp_path / "out.mp4")
    with av.open(tmp_path / "out.mkv") as kept, av.open(tmp_path / "out.mp4") as other:
        assert bytes(next(kept.demux(subtitles=0))) == b"Fog"
        assert kept.chapters()[0]["metadata"] == other.chapters()[0]["metadata"] == title


def test_hdr_is_warned_of(tmp_path):
    source = make_clip(tmp_path / "in.mp4", times=[0], color_trc=16, pix_fmt="yuv420p10le")
    with pytest.warns(UserWarning, match="HDR"):
        transcode(source, tmp_path / "out.mp4")


def test_what_is_not_a_whole_video_is_refused_and_leaves_nothing(tmp_path):
    make_clip(tmp_path / "whole.avi")
    whole = make_clip(tmp_path / "whole.mp4", STREET).read_bytes()
    (tmp_path / "cut.mp4").write_bytes(whole[: len(whole) * 2 // 3])  # and with it the index
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile whole.avi\n")
    for name in ("cut.mp4", "empty.mp4", "list.mp4", "absent.mp4"):
        with pytest.raises(DehazeError, match=name):
            dehaze_video(tmp_path / name, tmp_path / "out" / "out.mp4", "clahe")
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_a_stopped_run_keeps_the_old_output_and_ends_its_threads(failure, tmp_path, monkeypatch):
    source, target = make_clip(tmp_path / "in.mp4"), tmp_path / "out.mp4"
    target.write_text("old")
    with pytest.raises(DehazeError, match="--overwrite"):
        dehaze_video(source, target, "clahe")
    write = VideoWriter.write

    def fail_later(writer, item):
        if item.time > 0.1:
            raise failure
        write(writer, item)

    monkeypatch.setattr(VideoWriter, "write", fail_later)
    with pytest.raises(DehazeError if isinstance(failure, OSError) else KeyboardInterrupt):
        dehaze_video(source, target, "clahe", overwrite=True)
    assert target.read_text() == "old" and sorted(tmp_path.iterdir()) == [source, target]
    assert not [thread for thread in threading.enumerate() if "ThreadPool" in thread.name]


def test_frames_do_not_pile_up_before_the_encoder(tmp_path, monkeypatch):
    source, waiting = make_clip(tmp_path / "in.mp4", times=range(0, 4000, 40)), []
    changed, write = [], VideoWriter.write
    monkeypatch.setattr(
        VideoWriter,
        "write",
        lambda writer, item: (waiting.append(len(changed) - len(waiting)), write(writer, item)),
    )
    assert transcode(source, tmp_path / "out.mp4", lambda rgb: changed.append(1) or rgb) == 100
    assert max(waiting) < 10


def crossing(level):
    """A still, noisy street whose lower part a large vehicle enters and leaves."""
    rng = np.random.default_rng(0)
    for left in range(-200, 440, 20):
        scene = to_float(STREET)
        scene[110:170, max(left, 0) : max(left + 110, 0)] = level
        yield from_float(scene + rng.normal(0, 2 / 255, scene.shape).astype(np.float32))


@pytest.mark.parametrize(("name", "level"), [("fast", 0.05), ("fast", 0.95), ("dcp", 0.95)])
def test_a_vehicle_does_not_make_the_rest_flicker(name, level):
    levels = [result[:100].mean() for result in dehaze_nb.dehaze_frames(crossing(level), name)]
    assert np.abs(np.diff(levels)).max() <= 1


class LiftsShadows(MapNetwork):
    """Its maps follow every outline, so any lag in them shows."""

    size = 64

    def maps(self, thumbnail):
        return torch.ones_like(thumbnail), 0.5 * (0.6 - thumbnail).clamp(min=0)


def test_a_vehicle_leaves_no_ghost():
    plain = Description(finds_scene=False)  # alone, a frame's flat van passes for a caption's box
    dehazer = Dehazer("lift", "Lift", LiftsShadows(), description=plain)
    frames = list(crossing(0.05))
    for frame, steady in zip(frames, dehaze_frames(frames, dehazer), strict=True):
        difference = cv2.blur(steady.astype(np.float32) - dehazer(frame), (9, 9))
        assert np.abs(difference).max() < 2


def test_the_network_rests_while_nothing_moves_and_a_slow_change_of_light_stays_smooth(
    fast, monkeypatch
):
    calls, estimate = [], Dehazer.estimate
    monkeypatch.setattr(Dehazer, "estimate", lambda *given: calls.append(1) or estimate(*given))
    frames = [from_float(to_float(STREET) + step / 1020, np.uint16) for step in range(80)]
    levels = [result.mean() / 257 for result in dehaze_frames(frames, fast)]
    assert len(calls) == 20 and np.abs(np.diff(levels)).max() <= 1


def test_a_cut_starts_afresh(fast):
    coast = cv2.resize(sample("aerial_coast", 400), (320, 180))
    results = list(dehaze_frames([STREET, STREET, coast, SMALL], fast, strength=1.5))
    for index, frame in [(0, STREET), (2, coast)]:
        assert np.array_equal(results[index], fast(frame, 1.5))
    assert results[3].shape == SMALL.shape


def test_a_camera_is_never_read_ahead():
    ticks = count()
    camera = (SMALL for _ in ticks)
    results = dehaze_frames(camera, Dehazer("same", "Same", lambda image: image))
    assert all(np.array_equal(result, SMALL) for result in islice(results, 3))
    assert next(ticks) == 3
