"""The fast path and the tiles give what the plain network gives, in bounded memory."""

import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from generated import generate_weights
from hypothesis import given
from hypothesis import strategies as st

from dehaze_nb.errors import DehazeError
from dehaze_nb.inference import description, tiling
from dehaze_nb.inference.maps import Maps, apply_maps
from dehaze_nb.inference.methods import load
from dehaze_nb.pictures.arrays import from_float, to_array, to_float, to_tensor
from dehaze_nb.samples import sample

PHOTO = sample("aerial_town", 400)


@pytest.fixture(scope="module")
def fast():
    return load("fast", device="cpu")


def stretched(height, width):
    return cv2.resize(PHOTO, (width, height))


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from(["uint8", "uint16", "float32"]))
def test_the_fast_path_equals_forward(fast, height, width, dtype):
    image = from_float(to_float(stretched(height, width)), dtype)
    expected = to_array(fast.network(to_tensor(image)), np.float32)
    levels = 255 * np.abs(to_float(fast(image)) - expected).max()
    assert levels < (0.55 if dtype == "uint8" else 0.05)


@pytest.mark.parametrize("size", [(1080, 1920), (5, 40000), (40000, 5)])
def test_the_fast_path_equals_forward_on_long_sides(fast, size):
    image = stretched(*size)
    assert cv2.absdiff(fast(image), to_array(fast.network(to_tensor(image)))).max() <= 1


def test_a_preview_matches_the_export(fast):
    preview = fast(
        cv2.resize(large := stretched(900, 1200), (400, 300), interpolation=cv2.INTER_AREA)
    )
    export = cv2.resize(fast(large), (400, 300), interpolation=cv2.INTER_AREA)
    assert cv2.absdiff(preview, export).mean() < 2


def test_a_smooth_sky_has_no_bands():
    gain = np.linspace(6, 8, 64 * 64, dtype=np.float32).reshape(64, 64, 1).repeat(3, 2)
    maps = Maps(gain, 0.78 * (1 - gain))
    result = apply_maps(np.full((900, 700, 3), 204, np.uint8), maps).astype(int)
    assert (
        set(np.unique(np.diff(result, axis=0))) == set(np.unique(np.diff(result, axis=1))) == {0, 1}
    )


def test_fast_needs_little_memory_beyond_its_result(fast):
    image = stretched(3000, 4000)
    tracemalloc.start()
    fast(image)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert image.nbytes <= peak < 1.2 * image.nbytes


@pytest.mark.parametrize("size", [(800, 1001), (5, 2500), (1550, 7)])
def test_the_student_in_tiles_equals_the_whole(size, tmp_path, monkeypatch):
    student = load(generate_weights(tmp_path, "student"), device="cpu", working_size="native")
    image = to_float(stretched(*size))
    whole, seen = student(image), []
    monkeypatch.setattr(tiling, "WHOLE_PIXELS", 0)
    student.network.stem.register_forward_pre_hook(lambda _, x: seen.append(max(x[0].shape[2:])))
    np.testing.assert_allclose(student(image), whole, atol=1e-5)
    assert len(seen) > 2 and max(seen) < 1000


def test_tiles_share_the_attention_and_reach_far_enough(tmp_path):
    student = load(generate_weights(tmp_path, "student"), device="cpu").network.double()
    for parameter in student.parameters():
        parameter.abs_()  # no unit is ever off, so every pixel in reach counts
    images = torch.rand(2, 3, 190, 270, dtype=torch.float64, generator=torch.manual_seed(0))
    whole = student(tiling.pad_to_multiple(images, 16))
    pieces = list(tiling.run_tiled(student, lambda y, x: images[..., y, x], 190, 270, tile=80))
    assert len(pieces) == 12
    for rows, columns, piece in pieces:
        torch.testing.assert_close(piece, whole[..., rows, columns], rtol=1e-12, atol=0)


def test_the_limit_of_other_networks_follows_the_memory(tmp_path, monkeypatch):
    path = generate_weights(tmp_path, "ffanet")
    monkeypatch.setattr(description, "device_memory", {"cpu": 16e9, "cuda": 80e9}.get)
    with pytest.raises(DehazeError, match=r"4000 x 3000 is past the 5 .* use fast or student"):
        load(path, device="cpu")(np.zeros((3000, 4000, 3), np.uint8))
    replace(load(path), device="cuda").check_size(3000, 4000)
    load(path, device="cpu", working_size=1024).check_size(3000, 4000)


def test_a_job_has_the_memory_of_its_tightest_control_group(tmp_path):
    (tmp_path / "job" / "step").mkdir(parents=True)
    (tmp_path / "job" / "memory.max").write_text("4000\n")
    (tmp_path / "job" / "step" / "memory.max").write_text("max\n")
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    assert description._group_limits(tmp_path / "cgroup", tmp_path) == [4000]
