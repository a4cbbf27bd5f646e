"""Weight files that are hostile, damaged or simply the wrong ones."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from dehaze_nb import load
from dehaze_nb.errors import DehazeError
from dehaze_nb.networks.small_baselines import AODNet
from dehaze_nb.networks.tensor_files import read_tensors

containers = pytest.mark.parametrize("modern", [True, False], ids=["zip", "legacy"])


def save(content, path, modern=True):
    torch.save(content, path, _use_new_zipfile_serialization=modern)
    return path


class Call:
    """Pickles as a call."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@containers
def test_a_pickle_that_would_run_code_does_not(tmp_path, modern):
    trace = tmp_path / "ran"
    path = save({"params": Call(Path.touch, trace)}, tmp_path / "model.pkl", modern)
    with pytest.raises(DehazeError, match="asks to run"):
        load("msbdn", weights=path)
    assert not trace.exists()
    torch.load(path, weights_only=False)
    assert trace.exists(), "an ordinary load does run it"


def test_the_header_pickles_are_restricted_too(tmp_path):
    trace, path = tmp_path / "ran", tmp_path / "model.pkl"
    path.write_bytes(pickle.dumps(Call(Path.touch, trace)))
    with pytest.raises(DehazeError, match="asks to run"):
        read_tensors(path)
    assert not trace.exists()


def test_names_under_an_allowed_prefix_are_not_really_called(tmp_path):
    trace = tmp_path / "ran.npy"
    assert read_tensors(save({"score": Call(np.save, str(trace), 1)}, tmp_path / "a.pth")) == {}
    assert not trace.exists()


@containers
def test_views_and_types_survive(tmp_path, modern):
    base = torch.arange(24.0).view(4, 6)
    tensors = {
        "a": base.T,
        "b": base[1:, ::2],
        "c": base.half(),
        "d": torch.tensor(7),
        "e": base[:0],
    }
    read = read_tensors(save(tensors, tmp_path / "a.pth", modern))
    torch.testing.assert_close(read, tensors, atol=0, rtol=0)


def test_a_view_cannot_reach_past_its_storage(tmp_path):
    path = save(torch.zeros(77)[:55], tmp_path / "a.pth", modern=False)
    path.write_bytes(path.read_bytes().replace(b"K\x37\x85", b"K\xff\x85"))  # the shape, (55,)
    with pytest.raises(DehazeError, match="damaged"):
        read_tensors(path)


def test_a_dictionary_that_holds_itself_is_refused(tmp_path):
    loop = {}
    loop["a"] = loop["b"] = loop
    with pytest.raises(DehazeError, match="nests over"):
        read_tensors(save(loop, tmp_path / "a.pth"))


@containers
@given(share=st.floats(0, 0.999))
def test_an_interrupted_download_is_refused(tmp_path_factory, modern, share):
    path = save({"weight": torch.ones(200)}, tmp_path_factory.mktemp("cut") / "a.pth", modern)
    content = path.read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(DehazeError):
        read_tensors(path)


def test_things_that_are_no_weights_are_named(tmp_path):
    (tmp_path / "page").write_text("\n<!DOCTYPE html><title>Quota exceeded</title>")
    (tmp_path / "text").write_text("version https://git-lfs.github.com/spec/v1")
    with zipfile.ZipFile(tmp_path / "archive", "w") as archive:
        archive.writestr("models/model.pkl", "")
    save(torch.ones(1024), tmp_path / "matching")
    save({"params": {"quantize_group.0.embedding.weight": torch.ones(1)}}, tmp_path / "codebook")
    save({"fc.weight\n": torch.ones(1)}, tmp_path / "other")
    for name, message in {
        "page": "web page",
        "text": "neither",
        "archive": "ZIP archive",
        "matching": "matching weights",
        "codebook": "codebook stage",
        "other": "another network, whose first key is 'fc.weight",
    }.items():
        with pytest.raises(DehazeError, match=message) as error:
            load("aod", weights=tmp_path / name)
        assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"extra": torch.ones(1)}, "no place, first 'extra'"),
        ({"layers.0.0.bias": torch.ones(4)}, r"shape \[4\], not \[3\]"),
        ({"layers.0.0.bias": torch.full([3], torch.nan)}, "not finite"),
    ],
)
def test_keys_shapes_and_values_are_strict(tmp_path, change, message):
    with pytest.raises(DehazeError, match=message):
        load("aod", weights=save(AODNet().state_dict() | change, tmp_path / "a.pth"))


def test_a_plain_safetensors_state_dict_loads(tmp_path):
    state = AODNet().state_dict()
    save_file(state, tmp_path / "a.safetensors")
    network = load("aod", weights=tmp_path / "a.safetensors", device="cpu").network
    torch.testing.assert_close(network.state_dict(), state, atol=0, rtol=0)
