"""The faults that users report of other dehazers, looked for in the shipped models.

Every check must pass on the shipped model, and fail both on a model that returns its input and on
the shipped one with the fault that the check names.
"""

from functools import cache, partial

import cv2
import numpy as np
import pytest
import skimage.data

from dehaze_nb import load, metrics
from dehaze_nb.files import fingerprint
from dehaze_nb.pictures import read_rgb
from dehaze_nb.pictures.arrays import from_float, shrink, to_float
from dehaze_nb.samples import clear_sample_paths, sample
from dehaze_nb.training.profiles import PROFILES
from dehaze_nb.training.teachers import TEACHERS
from dehaze_nb.weights import load_weights, shipped_weights

HORIZON = 160
CHECKS = []
KNOWN = pytest.mark.xfail(strict=True, reason="a known failure: see the model card")
MISSED = {"a_graded_sky_keeps_its_light-fast", "nothing_clips_under_a_blue_sky-fast"}


def check(fault, methods=("fast",), **cases):
    """Register `function(dehaze, **case)`. `fault(dehaze, photo)` gives a faulty result."""

    def register(function):
        for case in [{key: each} for key, values in cases.items() for each in values] or [{}]:
            for method in methods:
                name = "-".join([function.__name__, method, *map(str, case.values())])
                holds, marks = partial(function, **case), [KNOWN] * (name in MISSED)
                CHECKS.append(pytest.param(holds, method, fault, id=name, marks=marks))
        return function

    return register


def photo_of(name, longest=None):
    return to_float(sample(name, longest))


def veiled(scene, transmission, airlight=(0.8, 0.8, 0.8)):
    return scene * transmission + np.float32(airlight) * (1 - transmission)


def foggy_view(sky_noise=0.0):
    """A scene that fades into an even sky, in float."""
    ground = cv2.resize(photo_of("stream"), (640, 320), interpolation=cv2.INTER_AREA)
    transmission = np.linspace(0.15, 0.6, 320, dtype=np.float32)[:, None, None]
    sky = 0.8 + np.random.default_rng(0).normal(0, sky_noise, (HORIZON, 640, 3))
    return np.vstack([sky, veiled(ground, transmission)]).astype(np.float32)


def under_a_blue_sky(ground):
    sky = np.linspace((0.3, 0.55, 0.9), (0.7, 0.85, 0.97), 300, dtype=np.float32)[:, None]
    sky = sky + np.random.default_rng(0).normal(0, 0.003, (300, 640, 1)).astype(np.float32)
    return np.vstack([sky, cv2.resize(ground, (640, 180), interpolation=cv2.INTER_AREA)])


def contrast(image):
    return np.abs(np.diff(image.mean(2), axis=1)).mean()


def cleared(dehaze, photo, part=np.s_[300:]):
    """The result, once it is seen that the haze over `part` went."""
    result = dehaze(photo)
    assert contrast(result[part]) > 1.3 * contrast(photo[part])
    return result


def levels(first, second):
    return 255 * np.abs(first - second).mean()


def stretched(dehaze, photo):
    return (dehaze(photo) - 0.5) * 1.8 + 0.5


def burnt(dehaze, photo):
    return 1.5 * dehaze(photo)


def dark(dehaze, photo):
    return 0.6 * dehaze(photo)


def grainy(dehaze, photo):
    return dehaze(photo) + 3 * (photo - cv2.blur(photo, (5, 5)))


def haloed(dehaze, photo):
    return dehaze(photo) + 0.5 * (photo - cv2.blur(photo, (61, 61)))


def bluish(dehaze, photo):
    return dehaze(photo) + np.float32([-0.06, 0, 0.12])


def garish(dehaze, photo):
    result = dehaze(photo)
    return 2 * result - result.mean(2, keepdims=True)


def greyed(dehaze, photo):
    result = dehaze(photo)
    return (result + result.mean(2, keepdims=True)) / 2


def banded(dehaze, photo):
    return np.round(dehaze(photo) * 40) / 40


def near_only(dehaze, photo):
    return np.vstack([photo[: len(photo) // 2], dehaze(photo)[len(photo) // 2 :]])


def by_size(dehaze, photo):
    return dehaze(photo) * (1 if photo.shape[1] > 620 else 0.85)


BOTH, AERIAL = ("fast", "student"), ("aerial_coast", "aerial_town")


@check(dark, BOTH, name=AERIAL)
def real_haze_goes_and_the_light_stays(dehaze, name):
    photo = photo_of(name)
    scores = metrics.unpaired_scores(from_float(photo), from_float(dehaze(photo)))
    assert scores["fade"] < 0.7 * metrics.fade(from_float(photo))
    assert scores["brightness"] > 0.7


@check(stretched, BOTH, name=AERIAL)
def under_one_pixel_in_a_hundred_is_clipped(dehaze, name):
    photo = photo_of(name)
    assert metrics.lost(from_float(photo), from_float(cleared(dehaze, photo, np.s_[:]))) < 1


@check(grainy)
def the_sky_gains_little_noise_and_no_colour(dehaze):
    photo = foggy_view(sky_noise=0.004)
    before, after = photo[20:100], cleared(dehaze, photo)[20:100]
    assert np.diff(after, axis=1).std() < 2 * np.diff(before, axis=1).std()
    assert np.ptp(after.mean((0, 1))) < 8 / 255


@check(haloed, BOTH)
def no_halo_at_a_depth_edge(dehaze):
    photo = foggy_view()
    photo[:, 300:380] = 0.3  # a near pillar against the sky
    sky = cleared(dehaze, photo)[60:100].mean((0, 2))
    assert np.abs(sky[260:300] - sky[180:220].mean()).max() < 10 / 255


@check(burnt)
def blown_highlights_do_not_spread(dehaze):
    photo = cv2.circle(foggy_view(), (500, 60), 30, (1, 1, 1), -1)
    sky = (from_float(image[:HORIZON]) for image in (photo, cleared(dehaze, photo)))
    assert metrics.lost(*sky) == 0


@check(stretched)
def under_six_pixels_in_a_thousand_clip_under_a_sun(dehaze):
    photo = cv2.circle(foggy_view(), (500, 60), 30, (1, 1, 1), -1)
    assert metrics.lost(from_float(photo), from_float(cleared(dehaze, photo))) < 0.6


@check(bluish, exposure=(1, 0.35))
def grey_stays_neutral(dehaze, exposure):
    scene = exposure * foggy_view().mean(2, keepdims=True).repeat(3, 2)
    ramp = np.linspace(0, exposure, 640, dtype=np.float32)[None, :, None] + 0 * scene
    for result in cleared(dehaze, scene), dehaze(ramp):
        assert np.ptp(result, axis=2).mean() < 6 / 255


@check(bluish, transmission=(0.35, 0.6))
def skin_keeps_its_hue_and_is_not_overdone(dehaze, transmission):
    portrait = to_float(skimage.data.astronaut())
    result = cleared(dehaze, veiled(portrait, transmission))
    faces = (image[110:150, 195:255] for image in (portrait, result))
    true, got = (cv2.cvtColor(face, cv2.COLOR_RGB2LAB).mean((0, 1)) @ [0, 1, 1j] for face in faces)
    assert abs(np.angle(got / true, deg=True)) < 10
    assert transmission < abs(got / true) < 1.3, "richer than in the haze, and not garish"


@check(bluish)
def shadows_do_not_turn_blue(dehaze):
    scene = photo_of("stream", 640)
    photo, shadows = veiled(scene, 0.45, (0.7, 0.76, 0.85)), scene.max(2) < 0.15
    before, after = (image[shadows].mean(0) for image in (photo, dehaze(photo)))
    assert after.mean() < before.mean() / 2
    assert after[2] - after[0] < before[2] - before[0], "a plain stretch would double the blue"


def chroma(image):
    return np.hypot(*cv2.cvtColor(image, cv2.COLOR_RGB2LAB).mean((0, 1))[1:])


@check(garish)
def a_tint_in_the_haze_grows_less_than_the_scene(dehaze):
    photo = foggy_view().mean(2, keepdims=True).repeat(3, 2)
    photo[HORIZON:] += np.float32([-0.008, 0.006, 0.002])
    before, after = photo[HORIZON:300], cleared(dehaze, photo)[HORIZON:300]
    assert chroma(after) / chroma(before) < 0.75 * contrast(after) / contrast(before)


@check(greyed)
def a_warm_sky_keeps_half_its_warmth(dehaze):
    photo = foggy_view() * np.float32([1.04, 1, 0.93])
    assert chroma(cleared(dehaze, photo)[:120]) > chroma(photo[:120]) / 2


def graded_sky(dehaze):
    photo = foggy_view()
    photo[:HORIZON] -= np.linspace(0.06, 0, HORIZON, dtype=np.float32)[:, None, None]
    result = from_float(cleared(dehaze, to_float(from_float(photo))))
    return 255 * photo[10:130], result[10:130, 100:-100].astype(int)


@check(dark)
def a_graded_sky_keeps_its_light(dehaze):
    before, after = graded_sky(dehaze)
    assert after.mean() > 0.95 * before.mean()


@check(banded)
def a_graded_sky_gains_no_bands(dehaze):
    assert np.abs(np.diff(graded_sky(dehaze)[1], axis=0)).max() <= 3


@check(stretched)
def a_blank_picture_stays_blank(dehaze):
    cleared(dehaze, foggy_view())
    for colour in 0, 128, 255, (200, 180, 120):
        blank = np.full((90, 120, 3), colour, np.uint8)
        assert np.array_equal(from_float(dehaze(to_float(blank))), blank)


@check(stretched)
def clear_photos_are_left_alone_until_they_are_veiled(dehaze):
    photos = [to_float(read_rgb(path)) for path in clear_sample_paths()]
    assert np.mean([metrics.psnr(dehaze(photo), photo) for photo in photos]) > 35
    for photo in photos:
        cleared(dehaze, veiled(photo, 0.6), np.s_[:])


@check(stretched)
def an_even_veil_is_half_undone(dehaze):
    for photo in (to_float(read_rgb(path)) for path in clear_sample_paths()):
        assert levels(dehaze(veiled(photo, 0.6)), photo) < levels(veiled(photo, 0.6), photo) / 2


@check(stretched)
def a_sunny_sky_is_not_taken_for_haze(dehaze):
    photo = under_a_blue_sky(photo_of("stream"))
    assert levels(dehaze(photo), photo) < 5
    cleared(dehaze, veiled(photo, 0.5))


def clipped_under_a_blue_sky(dehaze):
    photo = under_a_blue_sky(photo_of("aerial_town"))
    before, after = (from_float(image) == 255 for image in (photo, cleared(dehaze, photo)))
    return (after & ~before).any(2)


@check(stretched)
def a_blue_sky_over_haze_does_not_clip(dehaze):
    assert clipped_under_a_blue_sky(dehaze)[:300].mean() < 0.01


@check(stretched)
def nothing_clips_under_a_blue_sky(dehaze):
    assert clipped_under_a_blue_sky(dehaze).mean() < 0.01


@check(near_only)
def haze_behind_a_clear_foreground_goes(dehaze):
    photo = cv2.resize(photo_of("aerial_town"), (640, 480))
    photo[260:] = cv2.resize(photo_of("stream"), (640, 480), interpolation=cv2.INTER_AREA)[260:]
    cleared(dehaze, photo, np.s_[:230])


@check(bluish)
def bare_text_does_not_sway_the_scene(dehaze):
    photo = sample("aerial_town")
    marked = cv2.putText(photo.copy(), "CAM 04  07:15:32", (20, 36), 0, 0.8, (255,) * 3, 2)
    plain, result = load("fast")(to_float(photo)), cleared(dehaze, to_float(marked))
    assert levels(result[70:], plain[70:]) < 3


@check(by_size)
def a_preview_matches_the_export(dehaze):
    photo = photo_of("mountain")
    export = dehaze(photo)
    assert levels(export, photo) > 5
    assert metrics.psnr(dehaze(shrink(photo, 480)), shrink(export, 480)) > 35


@check(by_size, BOTH)
def the_look_is_the_same_at_600_and_2400_pixels(dehaze):
    small = photo_of("aerial_town", 600)
    results = cleared(dehaze, small), dehaze(cv2.resize(small, None, fx=4, fy=4))
    first, second = (cv2.cvtColor(shrink(each, 120), cv2.COLOR_RGB2LAB) for each in results)
    assert np.linalg.norm(first - second, axis=2).mean() <= 2


@check(by_size)
def crops_of_a_photo_get_like_results(dehaze):
    photo = photo_of("aerial_town")
    whole, parts = cleared(dehaze, photo), (np.s_[:, :480], np.s_[:, 160:], np.s_[100:, 80:560])
    assert np.median([levels(dehaze(photo[part]), whole[part]) for part in parts]) < 7


shipped = cache(load)


@pytest.mark.parametrize(("holds", "method", "fault"), CHECKS)
def test_the_shipped_model_passes_a_check_that_faulty_ones_fail(holds, method, fault):
    holds(shipped(method))
    with pytest.raises(AssertionError):
        holds(np.copy)
    with pytest.raises(AssertionError):
        holds(lambda photo: fault(shipped(method), photo).clip(0, 1))


@pytest.mark.parametrize("name", ["aerial_town", "sunset", "pagoda"])
def test_strength_always_acts_and_smoothly(name):
    photo, strengths = photo_of(name, 480), (0, 0.5, 0.99, 1, 1.01, 2, 10)
    changes = [levels(shipped("fast")(photo, strength), photo) for strength in strengths]
    assert changes[0] == 0 and (np.diff(changes) > 0).all()
    assert changes[4] < 1.05 * changes[2] and changes[-1] > 10


def test_the_shipped_profile_is_what_made_the_weights():
    profile = PROFILES["shipped"]
    for name, settings in (TEACHERS | {"student": profile.student, "fast": profile.fast}).items():
        record = load_weights(shipped_weights(name)).training
        assert fingerprint(record["settings"]) == fingerprint(settings), name
    fusion = load_weights(shipped_weights("student")).training["fusion"]
    assert fingerprint(fusion) == fingerprint(profile.fusion)
