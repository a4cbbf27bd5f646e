"""CPAHE, the homomorphic filter and the fusion that joins them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dehaze_nb.enhancement import cpahe, enhance, fuse, fusion_weight, homomorphic
from dehaze_nb.errors import DehazeError
from dehaze_nb.pictures import read_rgb
from dehaze_nb.pictures.arrays import from_float, to_float
from dehaze_nb.samples import sample

sides = st.integers(1, 40)


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def test_cpahe_equals_matlab(shared):
    folder = shared / "reference/cpahe"
    assert np.array_equal(cpahe(read_rgb(folder / "input.png")), read_rgb(folder / "output.png"))


@pytest.mark.parametrize(("level", "expected"), [(0, 4), (128, 174), (255, 255)])
def test_cpahe_hands_back_clipped_counts_by_matlabs_rule(level, expected):
    assert (cpahe(np.full((64, 64, 3), level, np.uint8)) == expected).all()


@pytest.mark.parametrize("function", [cpahe, homomorphic, enhance])
@given(height=sides, width=sides)
def test_any_size_and_layout_is_kept_and_the_input_is_untouched(function, height, width):
    image = noise(height, width)[::-1, :, ::-1]
    copy = image.copy()
    result = function(image)
    assert (result.shape, result.dtype) == (image.shape, np.uint8)
    assert np.array_equal(image, copy)
    assert np.array_equal(result, function(copy))


@pytest.mark.parametrize("level", [0, 90, 255])
def test_homomorphic_filter_leaves_a_flat_picture_alone(level):
    assert (homomorphic(np.full((30, 300, 3), level, np.uint8)) == level).all()


@pytest.mark.parametrize("function", [cpahe, homomorphic, enhance])
def test_floats_are_refused_rather_than_read_as_black(function):
    with pytest.raises(DehazeError, match="uint8"):
        function(to_float(noise(16, 16)))


@pytest.mark.parametrize("form", ["paper", "refinednet"])
@given(height=sides, width=sides)
def test_fusion_does_not_depend_on_the_order_of_the_candidates(form, height, width):
    first, second, reference = (noise(height, width, seed) for seed in range(3))
    weight = fusion_weight(first, second, reference, form)
    assert np.allclose(weight + fusion_weight(second, first, reference, form), 1, atol=1e-6)


def test_an_edge_that_the_reference_lacks_is_weighed_by_sobels_gradient():
    flat = np.zeros((5, 6, 3), np.uint8)
    step = flat.copy()
    step[:, 3:] = 5
    similarity = 160 / (20**2 + 160)
    for form, power in [("paper", 1), ("refinednet", 0.4)]:
        expected = 1 / (1 + np.exp(1 - similarity**power))
        assert fusion_weight(step, flat, flat, form)[2, 2] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_fusion_is_the_same_at_any_depth(dtype):
    photo = sample("pagoda", 96)
    pictures = cpahe(photo), homomorphic(photo), photo
    deep = fuse(*(from_float(to_float(picture), dtype) for picture in pictures))
    assert deep.dtype == dtype
    assert np.abs(to_float(deep) - to_float(fuse(*pictures))).max() < 0.51 / 255


def test_fusion_refuses_unequal_sizes_and_unknown_forms():
    image = noise(8, 8)
    with pytest.raises(DehazeError, match="one size"):
        fuse(image, image[:1], image)
    with pytest.raises(DehazeError, match="refinednet"):
        fuse(image, image, image, "average")
