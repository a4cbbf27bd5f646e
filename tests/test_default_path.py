"""The default method on ONNX Runtime: equal to its torch model, light to start, and any array."""

import multiprocessing
import pickle
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from generated import generate_weights

import dehaze_nb
from dehaze_nb.errors import DehazeError
from dehaze_nb.inference.maps import take_samples
from dehaze_nb.inference.runtime import Graph
from dehaze_nb.inference.transcode import write_clip
from dehaze_nb.pictures import write_rgb
from dehaze_nb.pictures.arrays import to_array, to_float, to_tensor
from dehaze_nb.samples import sample
from dehaze_nb.weights import load_weights, save_weights, shipped_weights

STALE = "the shipped graph is not the torch model's; run python scripts/ship_weights.py"


@pytest.fixture(scope="module")
def fast():
    return dehaze_nb.load()


@pytest.fixture(scope="module")
def photo():
    return sample("aerial_town", 320)


@pytest.mark.parametrize("name", ["aerial_town", "mountain", "pagoda"])
@pytest.mark.parametrize("size", [(1, 1), (700, 3), (333, 201), (1100, 731)])
def test_the_graph_and_the_stripes_are_within_a_level_of_torch(fast, name, size):
    image = cv2.resize(sample(name, 400), size)
    whole = replace(fast, description=replace(fast.description, finds_scene=False))
    assert isinstance(fast.model, Graph)
    assert cv2.absdiff(whole(image), to_array(fast.network(to_tensor(image)))).max() <= 1, STALE


def test_retrained_weights_run_on_the_shipped_graph_as_in_torch(fast, photo, tmp_path):
    weights, path = load_weights(shipped_weights("fast")), tmp_path / "mine.safetensors"
    noise = torch.Generator().manual_seed(0)
    for tensor in weights.network.parameters():
        tensor.data *= 1 + 0.2 * torch.randn(tensor.shape, generator=noise)
    save_weights(path, weights.network, weights.architecture, {})
    mine = dehaze_nb.load(path)
    path.unlink()
    assert isinstance(mine.model, Graph) and cv2.absdiff(mine(photo), fast(photo)).max() > 3
    in_torch = replace(mine, model=mine.network)
    for image in (photo, photo // 3, 255 - photo):
        samples = take_samples(image, in_torch.sample_side)
        ours, theirs = mine.estimate(samples), in_torch.estimate(samples)
        np.testing.assert_allclose(ours.gain, theirs.gain, atol=2e-3, err_msg=STALE)
        np.testing.assert_allclose(ours.offset, theirs.offset, atol=2e-3, err_msg=STALE)
        assert ours.grey == pytest.approx(theirs.grey), STALE


def test_weights_of_another_shape_run_through_torch(photo, tmp_path):
    narrow = dehaze_nb.load(generate_weights(tmp_path, "fast"))
    assert isinstance(narrow.model, torch.nn.Module) and narrow(photo).shape == photo.shape


PROGRAM = """
import os, sys, numpy, dehaze_nb
from dehaze_nb.cli import main

def loaded():
    heavy = "torch scipy av tqdm tifffile matplotlib onnx"
    print(*sorted(set(heavy.split()) & set(sys.modules)), sep=",")

assert main(["run", "in.jpg", "-o", "out.jpg"]) == 0
frame = numpy.asarray(dehaze_nb.dehaze("in.jpg"))
dehaze_nb.dehaze(frame, order="bgr"), list(dehaze_nb.dehaze_frames([frame, frame]))
loaded()
assert main(["run", "in.mp4", "-o", "out.mp4"]) == 0
loaded()
print(os.environ["ORT_DISABLE_TELEMETRY"])
"""


def test_the_default_path_loads_nothing_heavy_and_no_telemetry(photo, tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    write_rgb(tmp_path / "in.jpg", photo)
    write_clip(tmp_path / "in.mp4", iter([photo[:64, :64].copy()] * 2))
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == ["", "av,tqdm", "1"], done.stderr


def test_every_form_of_array_gives_the_same_picture(fast, photo):
    expected, bgr = fast(photo), cv2.cvtColor(photo, cv2.COLOR_RGB2BGR)
    bgra = cv2.cvtColor(photo, cv2.COLOR_RGB2BGRA)
    views = bgr[..., ::-1], bgra[..., 2::-1], np.asfortranarray(photo), photo.repeat(2, 1)[:, ::2]
    for view in views:
        assert np.array_equal(fast(view), expected)
    assert np.array_equal(dehaze_nb.dehaze(bgr, order="bgr")[..., ::-1], expected)
    assert np.array_equal(fast(bgra, order="bgr")[..., 2::-1], expected)
    assert cv2.absdiff(to_array(fast(to_tensor(bgr), order="bgr").flip(1)), expected).max() <= 1
    for deep in (photo * np.uint16(257), to_float(photo)):
        assert np.abs(255 * to_float(fast(deep)) - expected).max() < 0.6
    with pytest.raises(DehazeError, match="'rgb' or 'bgr'"):
        fast(photo, order="gbr")


@pytest.mark.parametrize("method", ["fast", "dcp"])
def test_masked_pixels_play_no_part_and_stay_as_they_are(method, photo, tmp_path):
    mask = np.zeros(photo.shape[:2], bool)
    mask[60:120, 100:200] = True
    write_rgb(tmp_path / "mask.png", mask * np.uint8(255))
    painted = np.where(mask[..., None], np.uint8([255, 0, 0]), photo)
    plain = dehaze_nb.dehaze(photo, method, mask=mask)
    assert np.array_equal(plain[mask], photo[mask]) and (plain != photo)[~mask].mean() > 0.5
    clear = np.dstack([painted, ~mask * np.uint8(255)])
    for image, marks in [(painted, mask), (painted, tmp_path / "mask.png"), (clear, None)]:
        result = dehaze_nb.dehaze(image, method, mask=marks)[..., :3]
        assert np.array_equal(result, np.where(mask[..., None], painted, plain))
    with pytest.raises(DehazeError, match="not the shape"):
        dehaze_nb.dehaze(photo, method, mask=mask.T)


def test_threads_copies_and_forked_processes_give_one_result(fast):
    image = cv2.resize(sample("aerial_town"), (1280, 720))
    shared = replace(fast, threads=3)
    expected = shared(image)
    assert cv2.absdiff(replace(fast, threads=1)(image), expected).max() <= 1
    assert np.array_equal(pickle.loads(pickle.dumps(shared))(image), expected)
    if sys.platform == "linux":
        context = multiprocessing.get_context("fork")
        child = context.Process(target=lambda: sys.exit(int((shared(image) != expected).any())))
        child.daemon = True
        child.start()
        child.join(60)
        assert child.exitcode == 0
