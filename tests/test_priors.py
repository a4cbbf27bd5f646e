"""The dehazers that need no weights, and their filters."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dehaze_nb.errors import DehazeError
from dehaze_nb.haze import box_mean, dark_channel, guided_filter
from dehaze_nb.metrics import psnr
from dehaze_nb.pictures import find_pictures, read_rgb
from dehaze_nb.pictures.arrays import from_float, shrink, to_float
from dehaze_nb.priors.clahe import clahe
from dehaze_nb.priors.dcp import dcp
from dehaze_nb.priors.nld import nld
from dehaze_nb.priors.yoly import yoly
from dehaze_nb.samples import sample

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
every_prior = pytest.mark.parametrize(
    "prior", [dcp, nld, clahe, partial(yoly, steps=1)], ids=["dcp", "nld", "clahe", "yoly"]
)


@pytest.fixture(scope="module")
def photo():
    return sample("aerial_town", 61)


@pytest.fixture(scope="module")
def sots(shared):
    folder = shared / "data/test_sots"
    truths = {path.stem: path for path in find_pictures(folder / "clear")}
    return [
        (read_rgb(path), read_rgb(truths[path.stem.split("_")[0]]))
        for path in find_pictures(folder / "hazy")
    ]


def each_window(function, image, radius):
    rows, columns = (
        [slice(max(centre - radius, 0), centre + radius + 1) for centre in range(length)]
        for length in image.shape[:2]
    )
    return np.array([[function(image[row, column]) for column in columns] for row in rows])


@given(height=st.integers(1, 9), width=st.integers(1, 9), radius=st.integers(0, 12))
def test_windows_are_cut_at_the_border(height, width, radius):
    image = np.random.default_rng(0).random((height, width, 3), np.float32)
    assert np.array_equal(dark_channel(image, 2 * radius + 1), each_window(np.min, image, radius))
    means = each_window(partial(np.mean, axis=(0, 1)), image, radius)
    assert np.allclose(box_mean(image, radius), means, atol=1e-6)


@pytest.mark.parametrize("channels", [1, 3])
def test_guided_filter_is_a_ridge_regression_in_every_window(channels):
    data = np.random.default_rng(0).random((7, 9, channels + 1), np.float32)

    def fit(window):
        samples = window.reshape(-1, channels + 1)
        covariance, mean = np.cov(samples.T, bias=True), samples.mean(0)
        slope = np.linalg.solve(covariance[:-1, :-1] + 0.01 * np.eye(channels), covariance[-1, :-1])
        return np.append(slope, mean[-1] - slope @ mean[:-1])

    fits = each_window(partial(np.mean, axis=(0, 1)), each_window(fit, data, 2), 2)
    expected = (fits[..., :-1] * data[..., :-1]).sum(2) + fits[..., -1]
    result = guided_filter(data[..., :-1].squeeze(), data[..., -1], 2, 0.01)
    assert np.allclose(result, expected, atol=1e-5)


@every_prior
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, np.float64])
def test_type_and_size_are_kept_and_the_input_is_untouched(prior, dtype, photo):
    image = from_float(to_float(photo), dtype)[:, ::-1]
    image.flags.writeable = False
    result = prior(image)
    assert (result.shape, result.dtype) == (image.shape, dtype)
    assert psnr(result, prior(photo[:, ::-1])) > 38
    assert psnr(result, image) < 35


@every_prior
def test_detail_finer_than_8_bits_survives(prior, photo):
    image = photo * np.uint16(257)
    image[20:28, 20:52] = (20_000 + 8 * np.arange(32))[:, None]
    assert len(np.unique(prior(image)[24, 20:52], axis=0)) > 24


@every_prior
@pytest.mark.parametrize("size", [(1, 1), (4, 1), (1, 3), (3000, 5), (5, 3000)])
def test_tiny_and_thin_pictures_give_finite_results(prior, size):
    result = prior(np.random.default_rng(0).random((*size, 3), np.float32))
    assert result.shape == (*size, 3)
    assert result.min() >= 0 and result.max() <= 1


@every_prior
@pytest.mark.parametrize("level", [0, 1])
def test_black_stays_dark_and_white_stays_light(prior, level):
    assert np.abs(prior(np.full((128, 128, 3), level, np.float32)) - level).max() < 0.05


def test_dcp_equals_the_plain_version():
    plain_dcp = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/peers.py"))["plain_dcp"]
    photo = sample("aerial_town")
    assert psnr(dcp(photo), plain_dcp(photo)) > 40


@pytest.mark.parametrize(("prior", "outside", "tolerance"), [(dcp, 16.8, 0.5), (clahe, 16.8, 0.05)])
def test_sots_score_equals_an_outside_implementations(sots, prior, outside, tolerance):
    score = np.mean([psnr(prior(hazy), clear) for hazy, clear in sots])
    assert score == pytest.approx(outside, abs=tolerance)


def test_nld_beats_the_hazy_input_on_sots(sots):
    pairs = [(shrink(hazy, 128), shrink(clear, 128)) for hazy, clear in sots[::4]]
    assert np.mean([psnr(nld(hazy), clear) - psnr(hazy, clear) for hazy, clear in pairs]) > 1


def test_yoly_neither_reads_nor_moves_the_global_generator(photo):
    torch.manual_seed(1)
    state = torch.get_rng_state()
    first = yoly(photo, steps=3)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(2)
    assert np.array_equal(yoly(photo, steps=3), first)
    assert not np.array_equal(yoly(photo, steps=2), first)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_yoly_fits_even_where_the_caller_turned_gradients_off(photo, mode):
    with mode():
        result = yoly(photo, steps=2)
    assert np.array_equal(result, yoly(photo, steps=2))


def test_yoly_refuses_to_answer_from_random_weights(photo):
    with pytest.raises(DehazeError, match="at least one step"):
        yoly(photo, steps=0)
