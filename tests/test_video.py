"""Video files keep everything but their haze."""

import errno
import threading
from contextlib import suppress
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from clips import EVEN, SMALL, STREET, frames_of, make_clip, pixels, sound_packets

import dehaze_nb
from dehaze_nb.cli import main
from dehaze_nb.errors import DehazeError
from dehaze_nb.inference.containers import CONTAINERS
from dehaze_nb.inference.methods import load
from dehaze_nb.inference.streams import VideoWriter
from dehaze_nb.inference.transcode import transcode
from dehaze_nb.inference.video import dehaze_video
from dehaze_nb.pictures.arrays import to_float
from dehaze_nb.samples import sample


@pytest.fixture(scope="module")
def fast():
    return load("fast", device="cpu")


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


def test_no_strength_is_a_plain_transcode(tmp_path, fast):
    source = make_clip(tmp_path / "in.mp4")
    dehaze_video(source, tmp_path / "out.mp4", fast, strength=0)
    transcode(source, tmp_path / "plain.mp4")
    assert (tmp_path / "out.mp4").read_bytes() == (tmp_path / "plain.mp4").read_bytes()


def test_a_clear_clip_is_nearly_unchanged(tmp_path, fast):
    source = make_clip(tmp_path / "in.mp4", cv2.resize(sample("peaks"), (256, 160)))
    dehaze_video(source, target := tmp_path / "out.mkv", fast, codec="ffv1")
    assert np.abs(pixels(frames_of(target)[-1]) - pixels(frames_of(source)[-1])).mean() < 6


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


@pytest.mark.parametrize("suffix", [".mov", ".mp4"])
def test_a_phones_tags_are_kept(suffix, tmp_path):
    notes = {
        "com.apple.quicktime.model": "Telefon ß",
        "com.apple.quicktime.location.ISO6709": "+48.1000+011.5000/",
        "com.android.capture.fps": "240.000000",
        "creation_time": "2020-01-01T08:00:00.000000Z",
    }
    transcode(make_clip(tmp_path / f"in{suffix}", notes=notes), target := tmp_path / f"out{suffix}")
    with av.open(target) as file:
        (time,) = set(file.metadata["creation_time"].split(";"))  # the header's, and the tag's
        kept = file.metadata | {"creation_time": time}
        assert kept.items() >= {**notes, "title": "Brücke"}.items()
        assert file.streams.video[0].metadata["creation_time"] == time


def test_a_tag_in_an_old_code_page_keeps_its_bytes(tmp_path):
    source, title = make_clip(tmp_path / "in.avi", codec="mpeg4"), "Brücke ".encode("cp1252")
    source.write_bytes(source.read_bytes().replace("Brücke".encode(), title))
    transcode(source, target := tmp_path / "out.avi")
    assert title in target.read_bytes()


def field_orders(path):
    """For each frame: None if it is progressive, else whether its top field is shown first."""
    with av.open(path) as file:
        graph, frames = av.filter.Graph(), list(file.decode(video=0))
        source = graph.add_buffer(file.streams.video[0])
        graph.link_nodes(source, graph.add("separatefields"), graph.add("buffersink")).configure()
    for frame in frames:
        graph.push(frame)
    graph.push(None)
    levels = [graph.pull().to_ndarray(format="gray").mean() for _ in range(2 * len(frames))]
    pairs = zip(frames, levels[::2], levels[1::2], strict=True)
    return {first > second if frame.interlaced_frame else None for frame, first, second in pairs}


@pytest.mark.parametrize("order", ["tff", "bff"])
@pytest.mark.parametrize(
    ("suffix", "method"), [(".mts", "fast"), (".mpg", "clahe"), (".mov", "fast")]
)
def test_interlacing_is_kept_with_its_order(order, suffix, method, tmp_path):
    combed = SMALL // 2
    combed[::2] += 100  # the top field is the lighter
    with av.open(source := tmp_path / "in.ts", "w") as file:
        video = file.add_stream("libx264", 25, {"flags": "+ildct"}, width=64, height=48)
        graph = av.filter.Graph()
        start = graph.add_buffer(width=64, height=48, format="rgb24", time_base=Fraction(1, 25))
        graph.link_nodes(start, graph.add("setfield", order), graph.add("buffersink")).configure()
        for number in range(6):
            (frame := av.VideoFrame.from_ndarray(combed)).pts = number
            graph.push(frame)
            file.mux(video.encode(graph.pull()))
        file.mux(video.encode())
    dehaze_video(source, target := tmp_path / f"out{suffix}", method)
    assert field_orders(target) == field_orders(source) == {order == "tff"}


def sound_of(path):
    with av.open(path) as file:
        to_whole = av.AudioResampler("s32")
        parts = [part for sound in file.decode(audio=0) for part in to_whole.resample(sound)]
        return np.hstack([part.to_ndarray() for part in parts])


@pytest.mark.parametrize(
    ("codec", "suffixes"),
    [
        ("pcm_s16be", ".mov .mp4 .mp4 .avi .mts .m2ts .mkv .mpg .mpg"),
        ("pcm_s24le", ".mkv .mp4 .mts .mov .mov"),
    ],
)
def test_pcm_sound_loses_nothing(codec, suffixes, tmp_path):
    first, *others = suffixes.split()
    source = make_clip(tmp_path / f"in{first}", sound=codec)
    expected = sound_of(source)
    for number, suffix in enumerate(others):
        transcode(source, source := tmp_path / f"{number}{suffix}")
        assert np.array_equal(sound_of(source)[:, : expected.size], expected), suffix


def test_a_folders_old_and_odd_videos_are_all_done(tmp_path):
    (folder := tmp_path / "in").mkdir()
    codecs = {"a.mpg": "mpeg2video", "b.3gp": "mpeg4", "c.flv": "flv", "d.wmv": "wmv2"}
    for name, codec in (codecs | {"e.h264": "libx264", "f.ogv": "libvpx"}).items():
        make_clip(folder / name, codec=codec)
    make_clip(folder / "g.mkv").rename(folder / "g.recording")
    (folder / "notes.txt").write_text("FFmpeg would render this as video.\n" * 200)
    with pytest.warns(UserWarning, match="1 left out.*notes.txt"):
        results = dehaze_nb.dehaze_files(folder, tmp_path / "out", "clahe")
    assert [path.name for path in results] == [*codecs, "e.h264", "f.ogv.mp4", "g.recording.mp4"]
    assert all(len(frames_of(path)) == len(EVEN) for path in results)


def test_raw_h264_keeps_its_rate_and_its_order(tmp_path):
    with av.open(source := tmp_path / "in.h264", "w") as file:
        video = file.add_stream("libx264", 10, width=64, height=48)
        for level in range(0, 200, 10):
            file.mux(video.encode(av.VideoFrame.from_ndarray(cv2.add(SMALL // 5, (level,) * 4))))
        file.mux(video.encode())
    transcode(source, target := tmp_path / "out.mp4")
    np.testing.assert_allclose([frame.time for frame in frames_of(target)], np.arange(20) / 10)
    assert np.diff([pixels(frame).mean() for frame in frames_of(target)]).min() > 5


def count_what_decodes(path):
    count = 0
    with av.open(path) as file:
        file.streams.video[0].codec_context.thread_count = 1
        for packet in file.demux(video=0):
            with suppress(av.InvalidDataError):
                count += len(packet.decode())
    return count


@pytest.mark.parametrize("harm", ["lost", "garbled", "garbled late", "cut"])
@pytest.mark.parametrize("suffix", [".ts", ".mp4", ".avi"])
def test_damage_costs_only_what_does_not_decode(harm, suffix, tmp_path, capsys):
    rng = np.random.default_rng(0)
    images = [cv2.add(SMALL, rng.integers(0, 30, SMALL.shape, np.uint8)) for _ in range(30)]
    source = make_clip(tmp_path / f"in{suffix}", images, range(0, 1200, 40), sound="mp3")
    with av.open(source) as file:
        start = [packet.pos for packet in file.demux(video=0)][28 if "late" in harm else 15]
    data = bytearray(source.read_bytes())
    if suffix == ".ts":
        ends = {"lost": 376, "cut": len(data)}
        data[start + 188 : start + ends.get(harm, 376)] = b"" if harm in ends else rng.bytes(188)
    elif harm == "cut" and suffix == ".avi":
        del data[start + 100 :]
    else:
        data[start : start + 200] = bytes(200) if harm == "lost" else rng.bytes(200)
    source.write_bytes(data)
    assert main(["run", str(source), "-o", str(tmp_path / "out.mkv"), "--strength", "0"]) == 0
    assert len(frames_of(tmp_path / "out.mkv")) == count_what_decodes(source) >= 12
    (line,) = capsys.readouterr().err.splitlines()
    assert "damaged" in line and source.name in line


def test_a_change_of_size_and_of_clock_loses_nothing(tmp_path, fast):
    parts = [
        make_clip(tmp_path / "part.ts", image, sound="aac").read_bytes()
        for image in (SMALL, STREET)
    ]
    (source := tmp_path / "joined.ts").write_bytes(b"".join(parts))
    with pytest.warns(UserWarning, match="10 resized frames .*64 x 48") as said:
        assert dehaze_video(source, target := tmp_path / "out.mp4", fast) == 20
    assert len(said) == 1 and len(sound_packets(target)) == len(sound_packets(source))
    assert abs(sound_packets(target)[-1][1] - frames_of(target)[-1].time) < 0.1


@pytest.mark.parametrize(
    ("codec", "name", "preset"),
    [
        ("hevc", "hevc", "ultrafast"),
        ("vp9", "vp9", "5"),
        ("av1", "libdav1d", "12"),
        ("mpeg4", "mpeg4", None),
    ],
)
def test_codec_quality_and_preset_reach_the_encoder(codec, name, preset, tmp_path, capfd):
    source, sizes = make_clip(tmp_path / "in.mp4", STREET, [0, 40]), []
    for quality in (8, 30):
        target = tmp_path / f"{quality}.mp4"
        dehaze_video(source, target, strength=0, codec=codec, quality=quality, preset=preset)
        with av.open(target) as file:
            assert file.streams.video[0].codec_context.name == name
            assert codec != "hevc" or file.streams.video[0].codec_context.codec_tag == "hvc1"
        sizes.append(target.stat().st_size)
    assert sizes[0] > 1.5 * sizes[1] and capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--codec nonsense", "no video encoder"),
        ("--codec aac", "no video encoder"),
        ("--codec wmv2", "cannot hold"),
        ("--preset nonsense", "one of ultrafast"),
        ("--codec vp9 --preset nonsense", "check --preset"),
        ("--codec mpeg4 --preset slow", "no presets"),
        ("--quality -1", "from 0"),
    ],
)
def test_a_wrong_choice_of_encoder_is_one_line(options, words, tmp_path, capfd):
    source = make_clip(tmp_path / "in.mp4")
    assert main(["run", str(source), "-o", str(tmp_path / "out.mp4"), *options.split()]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert words in line and list(tmp_path.iterdir()) == [source]


def test_a_drones_telemetry_is_kept_or_warned_of(tmp_path):
    with av.open(source := tmp_path / "in.ts", "w") as file:
        video, data = file.add_stream("mpeg4", 25, width=64, height=48), file.add_data_stream("klv")
        for number in range(5):
            file.mux(video.encode(av.VideoFrame.from_ndarray(SMALL)))
            packet = av.Packet(b"\x06\x0e+4" + bytes([number] * 20))
            packet.stream, packet.time_base = data, Fraction(1, 25)
            packet.pts = packet.dts = number
            file.mux(packet)
    transcode(source, tmp_path / "out.ts")
    with av.open(tmp_path / "out.ts") as file:
        assert [bytes(packet)[-1] for packet in file.demux(data=0) if packet.size] == [*range(5)]
    with pytest.warns(UserWarning, match="data stream 1 is left out"):
        transcode(source, tmp_path / "out.mp4")


def test_a_private_video_stays_private(tmp_path):
    (source := make_clip(tmp_path / "in.mp4")).chmod(0o600)
    transcode(source, target := tmp_path / "out.mp4")
    assert target.stat().st_mode & 0o777 == 0o600
