"""`FILE.py:Name` and `module:Name`, and keys that change whenever a method does."""

import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from dehaze_nb import compare, dehaze, load, register
from dehaze_nb.cli import main
from dehaze_nb.errors import DehazeError
from dehaze_nb.inference.own import build_network
from dehaze_nb.inference.registry import METHODS
from dehaze_nb.networks.base import Architecture
from dehaze_nb.pictures import read_rgb, write_rgb
from dehaze_nb.samples import sample
from dehaze_nb.weights import save_weights

PHOTO = sample("aerial_town", 120) // 4 * 4
CODE = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = nn.ParameterList([torch.rand(1)])

    def forward(self, images):
        return (images.view(len(images), -1) * self.model[0]).view(images.shape)

def trained(path="half.pth"):
    network = Net()
    network.load_state_dict(torch.load(path))
    return network

instance = Net()

def darken(image):
    return image // 2

class Darken:
    def __call__(self, image):
        return darken(image)
"""
HALF = {"model.0": torch.tensor([0.5])}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "mine.py").write_text(CODE)
    torch.save(HALF, "half.pth")
    yield tmp_path
    for name in ("mine", "lab_blocks"):
        sys.modules.pop(name, None)
    METHODS.pop("mine", None)


@pytest.mark.parametrize(
    "name", ["mine.py:trained", "mine.py:darken", "mine.py:Darken", "mine:darken"]
)
def test_a_factory_or_a_callable(name):
    assert np.array_equal(dehaze(PHOTO, name), PHOTO // 2)
    assert load(name).label == name.partition(":")[2]


def test_a_class_takes_a_state_dict_however_it_was_saved(folder):
    save_file(HALF, "half.safetensors")
    torch.save({"net": {"module.model.0": HALF["model.0"]}, "step": 3}, "wrapped.pth")
    write_rgb(folder / "photo.png", PHOTO)
    for weights in ("half.pth", "half.safetensors", "wrapped.pth"):
        options = ["--method", "mine.py:Net", "--weights", weights, "--overwrite"]
        assert main(["run", "photo.png", "-o", "out.png", *options]) == 0
        assert np.array_equal(read_rgb(folder / "out.png"), PHOTO // 2)


def test_a_weight_file_never_runs_the_code_that_it_names(folder):
    architecture = Architecture("mine.py:Net", {"working_size": 64})
    save_weights(
        path := folder / "best.safetensors", build_network("mine.py:Net"), architecture, {}
    )
    assert load("mine.py:Net", path).description.working_size == 64
    (folder / "mine.py").write_text("open('ran', 'w')")
    with pytest.raises(DehazeError, match=r"for mine\.py:Net; pass that as the method"):
        load(weights=path)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mine.py:Net"], "random weights"),
        (["mine.py:instance"], "random weights"),
        (["mine.py:net"], "defines no class or function named net"),
        (["mine.py"], "as mine.py:Name"),
        (["yours.py:Net"], "yours.py is not a file"),
        (["no_such_lab:Net"], "No module named 'no_such_lab'"),
        (["torch.nn:Conv2d"], "missing 3 required"),
        (["mine.py:darken", "half.pth"], "only a torch.nn.Module has weights"),
        (["mine.py:Net", "other.pth"], "lacks 1 of the 1 tensors"),
    ],
)
def test_mistakes_get_one_line(arguments, message):
    torch.save({"weight": torch.ones(1)}, "other.pth")
    with pytest.raises(DehazeError, match=message):
        load(*arguments)


def test_an_edit_changes_the_result_and_the_key_at_once(folder):
    before = load("mine.py:darken").fingerprint
    assert load("mine.py:darken").fingerprint == before
    assert np.array_equal(dehaze(PHOTO, "mine.py:darken"), PHOTO // 2)
    (folder / "mine.py").write_text(CODE.replace("// 2", "// 4"))
    assert np.array_equal(dehaze(PHOTO, "mine.py:darken"), PHOTO // 4)
    assert load("mine.py:darken").fingerprint != before


def test_other_weights_change_the_key():
    torch.save({"model.0": torch.tensor([0.25])}, "quarter.pth")
    keys = [load("mine.py:Net", f"{name}.pth").fingerprint for name in ("half", "half", "quarter")]
    assert keys[0] == keys[1] != keys[2]


def test_two_folders_keep_their_own_helpers(folder):
    keys = set()
    for divisor in (2, 4):
        (lab := folder / f"lab{divisor}").mkdir()
        (lab / "lab_blocks.py").write_text(f"def dim(image): return image // {divisor}")
        (lab / "net.py").write_text("from lab_blocks import dim\ndef run(image): return dim(image)")
        dehazer = load(f"{lab}/net.py:run")
        assert np.array_equal(dehazer(PHOTO), PHOTO // divisor)
        keys.add(dehazer.fingerprint)
    assert len(keys) == 2


def test_a_version_does_not_hide_an_edit():
    keys = set()
    for function in (lambda x: x // 2, lambda x: x // 2, lambda x: x // 4):
        register("mine", function, version="1")
        keys.add(load("mine").fingerprint)
    assert len(keys) == 2


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("dcp", "dehaze_nb.priors.dcp.guided_filter", lambda guide, *_: guide),
        ("student", "dehaze_nb.networks.student.StripAttention.forward", lambda self, x: x),
        ("fast", "dehaze_nb.inference.overlays._RINGING", 8),
    ],
)
def test_a_built_in_method_is_keyed_by_all_the_code_that_it_runs(name, place, value, monkeypatch):
    before = load(name).fingerprint
    load(name)(PHOTO)
    assert load(name).fingerprint == before
    monkeypatch.setattr(place, value)
    assert load(name).fingerprint != before


def test_compare_takes_own_code_and_a_folder_of_results(folder):
    write_rgb(folder / "photo.png", PHOTO)
    write_rgb(folder / "epdn" / "photo.png", PHOTO // 4)
    figure = compare("photo.png", ["mine.py:darken", "epdn"])
    panels = [axes.images[0].get_array() for axes in figure.axes]
    assert np.allclose(panels, np.divide([PHOTO, PHOTO // 2, PHOTO // 4], 255))
