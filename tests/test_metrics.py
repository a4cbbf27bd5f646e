"""Each measure against an implementation that shares no code with it."""

import json
import math
import runpy
from importlib.resources import files

import numpy as np
import pyfade
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import loadmat
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from dehaze_nb import metrics
from dehaze_nb.errors import DehazeError
from dehaze_nb.files import package_file
from dehaze_nb.fog_density import fade_map
from dehaze_nb.metrics import METRICS, fade, psnr, ssim, unpaired_scores
from dehaze_nb.pictures import read_rgb
from dehaze_nb.pictures.arrays import to_float
from dehaze_nb.priors.dcp import dcp
from dehaze_nb.samples import sample

MATLAB_FADE = {
    "tree_input_Proposed.png": 0.442591043411,
    "cones_input_Proposed.png": 0.092227699550,
    "train_input_Proposed.png": 0.157052516138,
}


@pytest.fixture(scope="module")
def photo():
    return sample("mountain", 203)


@pytest.mark.parametrize(("name", "expected"), MATLAB_FADE.items())
def test_fade_equals_matlab(shared, name, expected):
    assert fade(read_rgb(shared / "reference/fade" / name)) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("contrast", [1, 0.2])
def test_fade_equals_pyfade(photo, contrast):
    foggy = (contrast * photo + (1 - contrast) * 200).astype(np.uint8)
    assert fade(foggy) == pytest.approx(pyfade.fade(foggy), abs=1e-6)


def test_fade_drops_the_same_flat_patches_as_pyfade():
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16).clip(0, 254)
    squares = np.kron(levels, np.ones((24, 24), np.uint8))[..., None].repeat(3, 2)
    assert 200 < np.isnan(fade_map(squares)[1::3, 1::3]).sum() < 256
    assert fade(squares) == pytest.approx(pyfade.fade(squares), abs=1e-5)


@pytest.mark.parametrize(("name", "original"), [("fog_free", "fogfree"), ("foggy", "foggy")])
def test_fade_models_are_those_of_live(name, original):
    ours = json.loads(package_file("assets/fade/models.json").read_text())[name]
    theirs = loadmat(files("pyfade") / f"models/natural_{original}_image_features_ps8.mat")
    assert np.array_equal(ours["mean"], theirs[f"mu_{original}param"][0])
    assert np.array_equal(ours["covariance"], theirs[f"cov_{original}param"])
    assert "University of Texas" in package_file("assets/fade/NOTICE.txt").read_text()


def test_fade_is_nan_where_there_is_nothing_to_score(photo):
    for image in (photo[:7], np.zeros_like(photo), np.full_like(photo, 255)):
        assert math.isnan(fade(image))
    assert math.isfinite(fade(photo[-8:, :8]))


@given(height=st.integers(11, 60), width=st.integers(11, 60), deviation=st.integers(2, 60))
def test_psnr_and_ssim_equal_scikit_image(photo, height, width, deviation):
    truth = photo[:height, :width]
    result = np.random.default_rng(0).normal(truth, deviation).clip(0, 255).astype(np.uint8)
    expected = structural_similarity(
        result, truth, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    assert ssim(result, truth) == pytest.approx(expected, abs=5e-5)
    assert psnr(result, truth) == pytest.approx(peak_signal_noise_ratio(truth, result), abs=1e-4)


def test_unpaired_measures_equal_an_outside_scorer(shared):
    outside = runpy.run_path(str(shared / "tools/yardstick.py"))
    chroma = outside["chroma"]
    before = sample("mountain", 400)
    after = (dcp(before) * 2.0 - 90).clip(0, 255).astype(np.uint8)
    flat = outside["flattest"](before)
    expected = {
        "grain": outside["grain"](after, flat),
        "blotch": outside["blotch"](after, flat),
        "tint": chroma(after, flat) - chroma(before, flat),
        "colour": chroma(after, ~flat),
        "lost": outside["lost"](before, after),
        "brightness": after.mean() / before.mean(),
    }
    assert min(expected.values()) > 0
    assert unpaired_scores(before, after, expected) == pytest.approx(expected, rel=1e-3)


def test_lost_counts_only_pixels_that_had_tone():
    before = np.array([[[100] * 3, [100] * 3, [30] * 3, [240] * 3, [100] * 3]], np.uint8)
    after = np.array([[[0] * 3, [255] * 3, [0] * 3, [255] * 3, [0, 255, 0]]], np.uint8)
    assert metrics.lost(before, after) == 40


def test_measures_are_the_same_alone_together_and_at_any_depth(photo):
    result = dcp(photo)
    scores = unpaired_scores(photo, result)
    assert list(scores) == [key for key, metric in METRICS.items() if not metric.paired]
    assert scores == pytest.approx(unpaired_scores(photo * np.uint16(257), to_float(result)), 1e-3)
    assert scores.pop("fade") == fade(result)
    assert scores == {key: getattr(metrics, key)(photo, result) for key in scores}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [(1, 1), (4, 1), (300, 5), (32, 32)])
def test_undefined_measures_are_nan(size):
    black = np.zeros((*size, 3), np.uint8)
    undefined = {key for key, value in unpaired_scores(black, black).items() if math.isnan(value)}
    assert undefined == {"fade", "colour", "brightness"}


def test_mistakes_get_a_clear_error(photo):
    for measure in (psnr, ssim, unpaired_scores):
        with pytest.raises(DehazeError, match="one size"):
            measure(photo, photo[:1])
    with pytest.raises(DehazeError, match="11 x 11"):
        ssim(photo[:10], photo[:10])
    with pytest.raises(DehazeError, match="RGB"):
        fade(photo[..., 0])
    with pytest.raises(DehazeError, match="choose from"):
        unpaired_scores(photo, photo, ["psnr"])


def test_ciede2000_is_scikit_images_on_the_whole_picture():
    from skimage import color

    from dehaze_nb.metrics import ciede2000

    first, second = np.random.default_rng(0).integers(0, 256, (2, 150, 20, 3), np.uint8)
    expected = color.deltaE_ciede2000(color.rgb2lab(first), color.rgb2lab(second)).mean()
    assert ciede2000(first, second) == pytest.approx(expected, abs=1e-3)
