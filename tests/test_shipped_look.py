"""The faults that users report of other dehazers, looked for in the shipped default."""

import cv2
import numpy as np
import pytest
import skimage.data

from dehaze_nb import dehaze, metrics
from dehaze_nb.files import fingerprint
from dehaze_nb.pictures import read_rgb
from dehaze_nb.pictures.arrays import from_float, shrink, to_float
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
        ("fast", "aerial_coast"),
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


def veiled(scene, transmission, airlight=(0.8, 0.8, 0.8)):
    return scene * transmission + np.float32(airlight) * (1 - transmission)


@pytest.mark.parametrize("transmission", [0.35, 0.6])
def test_skin_keeps_its_hue_and_is_not_overdone(transmission):
    portrait = to_float(skimage.data.astronaut())
    faces = (
        image[110:150, 195:255] for image in (portrait, dehaze(veiled(portrait, transmission)))
    )
    true, got = (cv2.cvtColor(face, cv2.COLOR_RGB2LAB).mean((0, 1)) @ [0, 1, 1j] for face in faces)
    assert abs(np.angle(got / true, deg=True)) < 10
    assert transmission < abs(got / true) < 1.3, "richer than in the haze, and not garish"


def test_shadows_do_not_turn_blue():
    scene = to_float(sample("stream", 640))
    photo, shadows = veiled(scene, 0.45, (0.7, 0.76, 0.85)), scene.max(2) < 0.15
    before, after = (image[shadows].mean(0) for image in (photo, dehaze(photo)))
    assert after.mean() < before.mean() / 2
    assert after[2] - after[0] < before[2] - before[0], "a plain stretch would double the blue"


def test_a_graded_sky_keeps_its_light_and_gains_no_bands():
    photo = foggy_view()
    photo[:HORIZON] -= np.linspace(0.06, 0, HORIZON, dtype=np.float32)[:, None, None]
    sky = dehaze(from_float(photo))[10:130, 100:-100].astype(int)
    assert sky.mean() > 0.95 * 255 * photo[10:130].mean()
    assert np.abs(np.diff(sky, axis=0)).max() <= 3


@pytest.mark.parametrize("colour", [0, 128, 255, (200, 180, 120)])
def test_a_blank_picture_stays_blank(colour):
    blank = np.full((90, 120, 3), colour, np.uint8)
    assert np.array_equal(dehaze(blank), blank)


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
