"""The dual-teacher recipe runs with the paper's own two pairs of teachers, on generated weights."""

import numpy as np
import pytest
import torch

from dehaze_nb.data.miniature import write_miniature
from dehaze_nb.data.sets import open_set
from dehaze_nb.inference.methods import load
from dehaze_nb.networks.base import Architecture
from dehaze_nb.training.distillation import distil
from dehaze_nb.training.profiles import PROFILES
from dehaze_nb.weights import load_weights, save_weights

SMALL = {
    "ridcp": {"width": 8, "groups": 1, "blocks": 2, "codes": 32},
    "enid": {"width": 2, "blocks": 1},
    "psd_ffanet": {"width": 8, "blocks": 1},
    "ffanet": {"width": 8, "blocks": 1},
}


def generated(name, folder):
    torch.manual_seed(0)
    architecture, path = Architecture(name, SMALL[name]), folder / f"{name}.safetensors"
    save_weights(path, architecture.build(), architecture, {})
    return load(name, path)


@pytest.mark.parametrize("names", [("ridcp", "enid"), ("psd_ffanet", "ffanet")])
def test_each_teacher_gets_its_input(names, tmp_path):
    root = write_miniature(tmp_path / "data", ["urhi", "reside_clear"], count=2, size=(50, 70))
    hazy, clear = (open_set(name, root).paths for name in ("urhi", "reside_clear"))
    first, second = teachers = tuple(generated(name, tmp_path) for name in names)

    run = distil(hazy, clear, teachers, PROFILES["smoke"], tmp_path / "cache")

    stages = run.targets.stages(hazy[0])
    assert np.array_equal(stages["Y1"], first(stages["X_en"]))
    assert np.array_equal(stages["Y2"], second(stages["X"]))
    assert not np.array_equal(stages["Y1"], stages["Y2"])
    recorded = load_weights(run.weights).training["teachers"]
    assert [key for _, key in recorded] == [first.fingerprint, second.fingerprint]
    assert not np.array_equal(load(run.weights)(stages["X"]), stages["X"])
