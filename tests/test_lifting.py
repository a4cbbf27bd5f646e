"""A whole-picture network runs at its working size, and its change is lifted to full size."""

import cv2
import numpy as np
import pytest
from generated import generate_weights

from dehaze_nb import dehaze, load
from dehaze_nb.cli import main
from dehaze_nb.errors import DehazeError
from dehaze_nb.inference.dehazer import Dehazer
from dehaze_nb.inference.description import Description
from dehaze_nb.inference.methods import load_for_tables
from dehaze_nb.networks.base import Architecture
from dehaze_nb.pictures import read_rgb, write_rgb
from dehaze_nb.pictures.arrays import from_float, shrink, to_array, to_float, to_tensor
from dehaze_nb.samples import sample
from dehaze_nb.weights import load_weights, save_weights

PHOTO = sample("aerial_town", 300)


@pytest.fixture
def files(tmp_path):
    """A student as 0.1.0 wrote them, and the same with a working size of 96."""
    old, new = generate_weights(tmp_path, "student"), tmp_path / "new.safetensors"
    architecture = Architecture("student", {"width": 2, "working_size": 96})
    save_weights(new, load_weights(old).network, architecture, {})
    return old, new


def lift(image, result):
    """What a method makes of a picture, if it gives this result at its working size."""
    description = Description(working_size=max(result.shape))
    return Dehazer("known", "Known", lambda _: result, description=description)(image)


def sides_seen(dehazer, image):
    seen = []
    dehazer.network.register_forward_pre_hook(lambda _, x: seen.append(max(x[0].shape[2:])))
    dehazer(image)
    return seen


def test_a_pole_has_no_halo_and_the_sky_no_more_noise():
    sky = np.linspace(0.7, 0.8, 600, dtype=np.float32)[:, None, None].repeat(900, 1).repeat(3, 2)
    hazy, clear = sky.copy(), 2 * sky - 0.78
    for thing in (np.s_[150:, 600:604], np.s_[400:, :300]):  # a pole thinner than a small pixel
        hazy[thing], clear[thing] = 0.55, 0.2
    hazy = from_float(hazy + np.random.default_rng(0).normal(0, 1.5 / 255, hazy.shape))
    error = 255 * (to_float(lift(hazy, shrink(clear, 120))) - clear)
    assert np.abs(error[200:550, 560:640].mean((0, 2))).max() < 2
    assert np.abs(error[360:440, 20:250].mean((1, 2))).max() < 2
    assert error[20:100].std() < 1.7


def test_fine_detail_gains_like_the_tones_round_it():
    clear = sample("pagoda", 600)
    lifted = lift(from_float(0.4 * to_float(clear) + 0.5), shrink(clear, 100))
    fine = [cv2.Laplacian(image, cv2.CV_32F).std() for image in (lifted, clear)]
    assert fine[0] == pytest.approx(fine[1], rel=0.07)


def test_the_look_is_the_same_at_600_and_2400_pixels():
    student, large = load("student", working_size=160), cv2.resize(sample("pagoda"), (2400, 1600))
    results = [shrink(large, 600), student(shrink(large, 600)), shrink(student(large), 600)]
    photo, small, big = (cv2.cvtColor(to_float(image), cv2.COLOR_RGB2LAB) for image in results)
    assert np.linalg.norm(small - big, axis=2).mean() < 1
    assert np.linalg.norm(small - photo, axis=2).mean() > 3


def test_a_file_names_its_working_size(files):
    for image in (PHOTO, to_tensor(PHOTO)):
        assert sides_seen(load(files[1]), image) == [96]
    assert sides_seen(load_for_tables(files[1]), PHOTO) == [96]
    assert sides_seen(load(files[1], working_size="native"), PHOTO) == [304]
    assert load(files[1]).fingerprint != load(files[1], working_size=128).fingerprint


def test_an_older_file_runs_as_it_did_up_to_1024_pixels_and_in_tables(files):
    student, wide = load(files[0]), cv2.resize(PHOTO, (1024, 64))
    assert np.array_equal(student(wide), to_array(student.network(to_tensor(wide))))
    wider = cv2.resize(PHOTO, (1600, 64))
    assert sides_seen(student, wider) == [1024]
    assert sides_seen(load_for_tables(files[0]), wider) == [1600]


def test_the_command_takes_a_working_size(files, tmp_path):
    write_rgb(source := tmp_path / "photo.png", PHOTO)
    results = []
    for size in ("native", "64"):
        target = tmp_path / f"{size}.png"
        options = ["--weights", str(files[1]), "--working-size", size]
        assert main(["run", str(source), "-o", str(target), *options]) == 0
        results.append(read_rgb(target))
    assert np.array_equal(results[0], dehaze(PHOTO, files[0]))
    assert np.array_equal(results[1], dehaze(PHOTO, files[0], working_size=64))
    assert not np.array_equal(*results)


@pytest.mark.parametrize("shape", [(1, 500), (500, 2), (97, 97)])
def test_any_shape_is_lifted(files, shape):
    image = cv2.resize(PHOTO, shape[::-1])
    assert load(files[1])(image).shape == image.shape


@pytest.mark.parametrize(("name", "size"), [("student", 0), ("student", "big"), ("fast", 200)])
def test_a_senseless_working_size_is_refused(name, size):
    with pytest.raises(DehazeError, match="working size"):
        load(name, working_size=size)
