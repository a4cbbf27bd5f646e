"""Bars, frames, captions and ignored pixels leave the scene's result alone; skies are scene."""

from dataclasses import replace
from functools import cache

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dehaze_nb import load
from dehaze_nb.inference.dehazer import Dehazer
from dehaze_nb.inference.methods import load_for_tables
from dehaze_nb.inference.scene import find_scene
from dehaze_nb.pictures.arrays import from_float, to_array, to_float, to_tensor
from dehaze_nb.samples import sample

PHOTO = np.ascontiguousarray(sample("aerial_town", 320)[:240, :320])
BLACK, GREY, WHITE = (0, 0, 0), (114, 114, 114), (255, 255, 255)
METHODS = ["fast", "scatter", "student", "dcp"]
BORDERS = {  # top, bottom, left and right
    "pillarbox": ((0, 0, 54, 54), BLACK),
    "letterbox": ((30, 30, 0, 0), GREY),
    "one bar": ((22, 0, 0, 0), BLACK),
    "padding": ((0, 60, 0, 34), GREY),
    "three bars": ((0, 18, 40, 26), (16, 16, 16)),
    "white frame": ((10, 10, 12, 12), WHITE),
    "instant print": ((14, 60, 14, 14), (245, 240, 225)),
    "red frame": ((16, 16, 16, 16), (150, 10, 10)),
}
method = cache(load)


def bordered(photo, depths, colour):
    """The photo in a border, and where it lies."""
    top, _, left, _ = depths
    inside = np.s_[top : top + len(photo), left : left + photo.shape[1]]
    return cv2.copyMakeBorder(photo, *depths, cv2.BORDER_CONSTANT, value=colour), inside


def write(image, left, top, ink):
    cv2.putText(image, "07-14 08:15:00", (left, top + 14), cv2.FONT_HERSHEY_SIMPLEX, 0.5, ink)


def through_jpeg(image):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], 1)


def through_h264(image):
    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    encoder.height, encoder.width = image.shape[:2]
    encoder.pix_fmt = "yuv420p"
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(image)) + encoder.encode()
    (frame,) = decoder.decode(packet) + decoder.decode()
    return frame.to_ndarray(format="rgb24")


def with_noise(image):
    return from_float(to_float(image) + np.random.default_rng(0).normal(0, 3 / 255, image.shape))


def levels(first, second):
    return np.abs(first.astype(float) - second).mean()


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("border", ["pillarbox", "white frame"])
def test_a_border_stays_and_the_scene_is_dehazed_as_without_it(name, border):
    image, inside = bordered(PHOTO, *BORDERS[border])
    expected, alone = image.copy(), method(name)(PHOTO)
    expected[inside] = alone
    assert levels(alone, PHOTO) > 5 and np.array_equal(method(name)(image), expected)


@pytest.mark.parametrize("spoil", [np.copy, through_jpeg, through_h264, with_noise])
@pytest.mark.parametrize("border", BORDERS)
def test_borders_are_found_through_compression_and_noise(border, spoil):
    image, inside = bordered(PHOTO, *BORDERS[border])
    image = spoil(image)
    scene = find_scene(image)
    for found, true in zip((scene.rows, scene.columns), inside, strict=True):
        assert abs(found.start - true.start) <= 1 and abs(found.stop - true.stop) <= 1
    assert levels(method("fast")(image)[inside], method("fast")(image[inside])) < 3


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_borders_are_found_at_any_depth_and_in_one_plane(dtype):
    image, inside = bordered(PHOTO, *BORDERS["three bars"])
    deep = from_float(to_float(image), dtype)
    for scene in (find_scene(deep), find_scene(deep[..., 1])):
        assert (scene.rows, scene.columns) == inside


def test_a_batch_of_tensors_gets_the_same_care():
    image, _ = bordered(PHOTO, *BORDERS["pillarbox"])
    assert levels(to_array(method("student")(to_tensor(image))), method("student")(image)) < 0.1


def test_a_frame_between_bars_with_subtitles():
    framed, _ = bordered(PHOTO, *BORDERS["white frame"])
    image, _ = bordered(framed, (40, 40, 0, 0), BLACK)
    write(image, 100, len(image) - 30, WHITE)
    assert np.array_equal(find_scene(image).crop(image), PHOTO)


def under_a_sky(sky, skyline, height=90):
    """The photo with a flat sky down to a line that runs up and down by `skyline` pixels."""
    line = height + skyline * np.sin(np.arange(PHOTO.shape[1]) / 17)
    return np.where((np.arange(len(PHOTO))[:, None] < line)[..., None], np.uint8(sky), PHOTO)


@pytest.mark.parametrize("sky", [WHITE, (205, 205, 208), (110, 160, 230), (10, 14, 40), BLACK])
@pytest.mark.parametrize("skyline", [0, 12])
def test_a_flat_sky_is_no_bar_even_over_a_level_horizon(sky, skyline):
    image = under_a_sky(sky, skyline)
    assert find_scene(image).whole and find_scene(through_jpeg(image)).whole


def test_nor_is_a_sliver_of_sky_a_snowfield_or_thick_fog():
    depth = np.linspace(-1, 1, len(PHOTO), dtype=np.float32).clip(0)[:, None, None]
    fog = from_float(to_float(PHOTO) * depth / 3 + 0.8 * (1 - depth / 3))
    snow = under_a_sky(WHITE, 0)[::-1]
    for image in (under_a_sky(WHITE, 0, 20), snow, fog, fog[::-1], np.rot90(fog)):
        assert find_scene(image).whole


def test_a_blank_picture_shows_no_scene():
    blank = 0 * PHOTO + 90
    assert find_scene(blank).empty
    assert np.array_equal(Dehazer("dark", "Dark", lambda image: image // 2)(blank), blank)


def test_a_white_frame_is_closed_across_a_blown_out_sky():
    photo = under_a_sky(WHITE, 12)
    image, _ = bordered(photo, *BORDERS["white frame"])
    assert np.array_equal(find_scene(image).crop(image), photo)


@pytest.mark.parametrize("name", ["fast", "scatter", "dcp"])
@pytest.mark.parametrize(
    ("left", "top", "ground", "ink", "spoil"),
    [
        (0, 0, BLACK, WHITE, np.copy),
        (90, 205, BLACK, WHITE, through_h264),
        (12, 150, WHITE, BLACK, through_jpeg),
        (170, 200, (20, 40, 160), (255, 255, 0), through_jpeg),
        (100, 100, BLACK, BLACK, np.copy),
    ],
    ids=["clock", "subtitle", "white", "blue", "privacy mask"],
)
def test_a_caption_box_stays_and_changes_the_scene_little(name, left, top, ground, ink, spoil):
    image, box = PHOTO.copy(), np.zeros(PHOTO.shape[:2], bool)
    box[top : top + 22, left : left + 136] = True
    image[box] = ground
    write(image, left + 4, top + 2, ink)
    image = spoil(image)
    result = method(name)(image)
    assert levels(result[~box], method(name)(spoil(PHOTO))[~box]) < 3
    assert levels(result[box], image[box]) < 1


@pytest.mark.parametrize("name", METHODS)
def test_a_transparent_collar_plays_no_part(name):
    image, inside = bordered(np.dstack([PHOTO, np.full_like(PHOTO[..., 0], 255)]), (9,) * 4, 0)
    image[:9, :, :3] = 200
    expected = image.copy()
    expected[inside][..., :3] = method(name)(PHOTO)
    assert np.array_equal(method(name)(image), expected)


@pytest.mark.parametrize("name", METHODS)
def test_ignored_pixels_of_any_shape_play_no_part(name):
    rows, columns = np.indices(PHOTO.shape[:2])
    ignore = (rows + columns < 60) | (np.hypot(rows - 150, columns - 200) < 25)
    ignore |= (rows * 7 + columns * 13) % 997 == 0
    images = [np.where(ignore[..., None], np.uint8(level), PHOTO) for level in (0, 255)]
    dark, light = (method(name).apply(image, ignore=ignore) for image in images)
    assert np.array_equal(dark[~ignore], light[~ignore])
    assert (dark[ignore] == 0).all() and (light[ignore] == 255).all()
    assert levels(dark[~ignore], method(name)(PHOTO)[~ignore]) < 3


@given(st.integers(1, 700), st.integers(1, 700), st.integers(0, 99), st.floats(0, 1))
def test_any_blocks_and_any_mask_give_a_sound_scene(height, width, seed, share):
    rng = np.random.default_rng(seed)
    blocks = rng.choice(np.uint8([0, 128, 255]), (rng.integers(1, 30), rng.integers(1, 9), 1))
    image = cv2.resize(blocks.repeat(3, 2), (width, height), interpolation=cv2.INTER_NEAREST)
    ignore = rng.random((height, width)) < share if seed % 2 else np.zeros((height, width), bool)
    if (scene := find_scene(image, ignore)).empty:
        assert ignore.all()
    else:
        seen = scene.fill(scene.crop(image))
        assert np.array_equal(scene.restore(image, seen.copy()), image)
        assert np.array_equal(scene.restore(image, ~seen)[ignore], image[ignore])


def test_tables_give_a_method_every_pixel():
    image, _ = bordered(PHOTO, *BORDERS["white frame"])
    plain = load_for_tables("dcp")
    assert np.array_equal(plain(image), plain.model(image))
    assert plain.fingerprint != method("dcp").fingerprint
    careful = replace(plain, description=replace(plain.description, finds_scene=True))
    assert levels(careful(image), plain(image)) > 1
