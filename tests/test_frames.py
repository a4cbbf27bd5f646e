"""Frames in order are dehazed steadily, and their bars and masks stay as they are."""

from itertools import count, islice

import cv2
import numpy as np
import pytest
import torch
from clips import SMALL, STREET, frames_of, make_clip, pixels

import dehaze_nb
from dehaze_nb.cli import main
from dehaze_nb.errors import DehazeError
from dehaze_nb.inference.dehazer import Dehazer
from dehaze_nb.inference.description import Description
from dehaze_nb.inference.methods import load
from dehaze_nb.inference.video import dehaze_frames, dehaze_video
from dehaze_nb.networks.base import MapNetwork
from dehaze_nb.pictures import read_rgb, write_rgb
from dehaze_nb.pictures.arrays import from_float, to_float
from dehaze_nb.samples import sample


@pytest.fixture(scope="module")
def fast():
    return load("fast", device="cpu")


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


def test_a_cut_is_seen_in_thick_fog_too(fast):
    coast = cv2.resize(sample("aerial_coast", 400), (320, 180))
    before, after = (cv2.add(scene // 6, (150,) * 4) for scene in (STREET, coast))
    *_, result = dehaze_frames([before, before, after], fast)
    assert np.array_equal(result, fast(after))


def test_a_camera_is_never_read_ahead():
    ticks = count()
    camera = (SMALL for _ in ticks)
    results = dehaze_frames(camera, Dehazer("same", "Same", lambda image: image))
    assert all(np.array_equal(result, SMALL) for result in islice(results, 3))
    assert next(ticks) == 3


class Wavers(MapNetwork):
    """Its judgement of the haze swings from one answer to the next."""

    size, answers = 48, 0

    def maps(self, samples):
        self.answers += 1
        gain = torch.full_like(samples[..., ::2, ::2], 1.5 + 0.15 * (self.answers % 2))
        return gain, 0.8 * (1 - gain)


TOWN = sample("aerial_town", 480)
MOVES = {
    "pan": [TOWN[60:180, left : left + 160].copy() for left in range(0, 100, 5)],
    "drive": [
        cv2.resize(TOWN[2 * n : 240 - 2 * n, 3 * n : 360 - 3 * n], (160, 120)) for n in range(20)
    ],
}


def jerk(frames, results):
    """How unevenly the mean change goes from frame to frame, in levels."""
    changes = [result.mean() - frame.mean() for frame, result in zip(frames, results, strict=True)]
    return np.abs(np.diff(changes, 2)).max()


@pytest.mark.parametrize("move", MOVES)
def test_a_moving_camera_gets_no_flicker(move, fast):
    frames, wavers = MOVES[move], Dehazer("wavers", "Wavers", Wavers())
    assert jerk(frames, map(wavers, frames)) > 10
    assert jerk(frames, dehaze_frames(frames, wavers)) < 1.5
    assert jerk(frames, dehaze_frames(frames, fast)) < 1.5


def test_a_time_lapse_keeps_its_own_flicker_and_gets_no_more(tmp_path):
    for number in range(1, 13):
        write_rgb(tmp_path / "in" / f"{number}.png", cv2.add(STREET, (8 * (number % 2),) * 4))
    dehaze_nb.dehaze_files(
        tmp_path / "in", tmp_path / "out", Dehazer("w", "W", Wavers()), sequence=True
    )
    frames, results = (
        [read_rgb(tmp_path / name / f"{n}.png") for n in range(1, 13)] for name in ("in", "out")
    )
    assert jerk(frames, results) < 1.5 and np.abs(results[0] - frames[0].astype(int)).mean() > 10


@pytest.mark.parametrize(
    ("method", "sides", "level"),
    [("fast", (0, 48), 0), ("fast", (32, 0), 128), ("fast", (16, 16), 255), ("dcp", (0, 48), 0)],
)
def test_bars_stay_and_play_no_part(method, sides, level, tmp_path):
    (top, left), scenes = sides, MOVES["pan"][:10]
    pads = [(top, top), (left, left), (0, 0)]
    barred = [np.pad(scene, pads, constant_values=level) for scene in scenes]
    for name, frames in [("plain", scenes), ("barred", barred)]:
        source = make_clip(tmp_path / f"{name}.mp4", frames)
        dehaze_video(source, tmp_path / f"{name}.mkv", method, codec="ffv1")
    inner = np.s_[top : top + 120, left : left + 160]
    clips = (frames_of(tmp_path / name) for name in ("barred.mp4", "barred.mkv", "plain.mkv"))
    for given, got, control in (map(pixels, frames) for frames in zip(*clips, strict=True)):
        assert np.abs(cv2.blur(got[inner] - control, (5, 5))).mean() < 3
        assert np.abs(got - given)[inner].mean() > 5
        got[inner] = given[inner]
        assert np.abs(got - given).mean() < 0.1


def test_the_frames_after_black_ones_are_dehazed(fast):
    barred = np.pad(STREET, [(40, 40), (0, 0), (0, 0)])
    frames = [0 * barred, barred, *[0 * barred] * 4, barred]
    for frame, result in zip(frames, dehaze_frames(frames, fast), strict=True):
        assert np.abs(result - fast(frame).astype(int)).mean() < 1


@pytest.mark.parametrize("length", [10, 30])
def test_a_fade_from_black_ends_in_the_photos_look(length):
    veil = Dehazer("veil", "Veil", lambda image: (to_float(image) - 0.3) / 0.7)
    lights = np.minimum(np.arange(length + 6) / length, 1)
    *_, last = dehaze_frames((np.uint8(light * STREET) for light in lights), veil)
    assert np.abs(last - veil(STREET).astype(int)).mean() < 3


def test_dusk_is_not_taken_for_fewer_bits(tmp_path):
    frames = [np.uint16(SMALL * (top / SMALL.max())) for top in (16500, 16300)]
    root = Dehazer("root", "Root", lambda image: np.sqrt(to_float(image)))
    for number, frame in enumerate(frames):
        write_rgb(tmp_path / "dusk" / f"{number}.png", frame)
    files = dehaze_nb.dehaze_files(tmp_path / "dusk", tmp_path / "clear", root, sequence=True)
    for first, second in (dehaze_frames(frames, root), map(read_rgb, files)):
        assert second.mean() == pytest.approx(first.mean(), rel=0.02)


def test_a_subtitle_in_a_bar_does_not_shake_the_picture(fast):
    barred = np.pad(STREET, [(40, 40), (0, 0), (0, 0)])
    titled = cv2.putText(barred.copy(), "Fog ahead", (80, 245), 0, 1, (255, 255, 255), 2)
    frames = [barred, barred, titled, titled, titled, barred]
    for frame, result in zip(frames, dehaze_frames(frames, fast), strict=True):
        assert np.array_equal(result[220:], frame[220:])
        assert np.abs(result[40:220] - fast(STREET).astype(int)).mean() < 1


@pytest.mark.parametrize(
    ("method", "turn"), [("fast", None), ("fast", (90, True)), ("dcp", (180,))]
)
def test_masked_pixels_of_a_video_stay_and_play_no_part(method, turn, tmp_path):
    hidden, results = np.zeros(STREET.shape[:2], bool), []
    hidden[120:, :100] = True
    shown = np.rot90(hidden, turn[0] // 90)[:, :: -1 if turn[1:] else 1] if turn else hidden
    write_rgb(mask := tmp_path / "mask.png", np.dstack([255 * shown.astype(np.uint8)] * 3))
    for logo in (STREET[::-1], 255 - STREET):
        frame = np.where(hidden[..., None], logo, STREET)
        source = make_clip(
            tmp_path / "in.mkv", frame, [0, 40], "ffv1", turn=turn, pix_fmt="yuv444p"
        )
        options = ["--mask", str(mask), "--method", method, "--codec", "ffv1", "--overwrite"]
        assert main(["run", str(source), "-o", str(tmp_path / "out.mkv"), *options]) == 0
        given, got = (pixels(frames_of(path)[1]) for path in (source, tmp_path / "out.mkv"))
        assert np.abs(got - given)[hidden].max() < (0.01 if method == "fast" else 2.5)
        assert np.abs(got - given)[~hidden].mean() > 5
        results.append(got[~hidden])
    assert np.abs(results[0] - results[1]).mean() < 0.5


def test_frames_take_a_mask_and_opencvs_order(fast):
    mask = np.zeros(STREET.shape[:2], np.uint8)
    mask[150:, 100:200] = 255
    (rgb,) = dehaze_frames([STREET], fast, mask=mask)
    (bgr,) = dehaze_frames([STREET[..., ::-1]], fast, mask=mask, order="bgr")
    assert np.array_equal(rgb, bgr[..., ::-1]) and not np.array_equal(rgb, STREET)
    assert np.array_equal(rgb[mask > 0], STREET[mask > 0])
    with pytest.raises(DehazeError, match="not the shape"):
        next(dehaze_frames([SMALL], fast, mask=mask))
