"""The faults that users report of other dehazers, looked for in the shipped default."""

import cv2
import numpy as np
import pytest

from dehaze_nb import dehaze, metrics
from dehaze_nb.arrays import from_float, shrink, to_float
from dehaze_nb.files import fingerprint
from dehaze_nb.pictures import read_rgb
from dehaze_nb.samples import clear_sample_paths, sample
from dehaze_nb.training.profiles import PROFILES
from dehaze_nb.training.teachers import TEACHERS
from dehaze_nb.weights import load_weights, shipped_weights

HORIZON = 160


def foggy_view(sky_noise=0.0):
    """A scene that fades into an even sky, in float."""
    ground = to_float(cv2.resize(sample("stream"), (640, 320), interpolation=cv2.INTER_AREA))
    transmission = np.linspace(0.15, 0.6, 320, dtype=np.float32)[:, None, None]
    sky = 0.8 + np.random.default_rng(0).normal(0, sky_noise, (HORIZON, 640, 3))
    return np.vstack([sky, ground * transmission + 0.8 * (1 - transmission)]).astype(np.float32)


@pytest.mark.parametrize("method", ["fast", "student"])
@pytest.mark.parametrize("name", ["aerial_coast", "aerial_town"])
def test_real_haze_goes_and_the_light_stays(method, name):
    photo = sample(name)
    scores = metrics.unpaired_scores(photo, dehaze(photo, method))
    assert scores["fade"] < 0.7 * metrics.fade(photo)
    assert scores["brightness"] > 0.7


CLIPS = pytest.mark.xfail(strict=True, reason="a known failure: see the model card on clipping")


@pytest.mark.parametrize(
    ("method", "name"),
    [
        ("fast", "aerial_town"),
        pytest.param("fast", "aerial_coast", marks=CLIPS),
        pytest.param("student", "aerial_town", marks=CLIPS),
        pytest.param("student", "aerial_coast", marks=CLIPS),
    ],
)
def test_under_one_pixel_in_a_hundred_is_clipped(method, name):
    assert metrics.lost(sample(name), dehaze(sample(name), method)) < 1


def test_the_sky_gains_little_noise_and_no_colour():
    photo = foggy_view(sky_noise=0.004)
    before, after = photo[20:100], dehaze(photo)[20:100]
    assert np.diff(after, axis=1).std() < 2 * np.diff(before, axis=1).std()
    assert np.ptp(after.mean((0, 1))) < 8 / 255


def test_no_halo_at_a_depth_edge():
    photo = foggy_view()
    photo[:, 300:380] = 0.3  # a near pillar against the sky
    sky = dehaze(photo)[60:100].mean((0, 2))
    assert np.abs(sky[260:300] - sky[180:220].mean()).max() < 10 / 255


def test_blown_highlights_do_not_spread():
    photo = from_float(foggy_view())
    cv2.circle(photo, (500, 60), 30, (255, 255, 255), -1)
    assert metrics.lost(photo, dehaze(photo)) < 0.6


@pytest.mark.parametrize("exposure", [1, 0.35])
def test_grey_stays_neutral(exposure):
    scene = foggy_view().mean(2, keepdims=True).repeat(3, 2)
    ramp = np.linspace(0, 1, 640, dtype=np.float32)[None, :, None] + 0 * scene
    for photo in (scene, ramp):
        assert np.ptp(dehaze(exposure * photo), axis=2).mean() < 6 / 255


def test_clear_photos_are_left_alone():
    photos = [read_rgb(path) for path in clear_sample_paths()]
    assert np.mean([metrics.psnr(dehaze(photo), photo) for photo in photos]) > 35


def test_a_preview_matches_the_export():
    photo = sample("mountain")
    assert metrics.psnr(dehaze(shrink(photo, 480)), shrink(dehaze(photo), 480)) > 35


def test_the_shipped_profile_is_what_made_the_weights():
    shipped = PROFILES["shipped"]
    for name, settings in (TEACHERS | {"student": shipped.student, "fast": shipped.fast}).items():
        record = load_weights(shipped_weights(name)).training
        assert fingerprint(record["settings"]) == fingerprint(settings), name
        if name not in TEACHERS:
            assert fingerprint(record["fusion"]) == fingerprint(shipped.fusion)
    assert load_weights(shipped_weights("student")).training["last_stage"] == shipped.last_stage
