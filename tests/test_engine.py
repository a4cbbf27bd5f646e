import json
import os
import resource
import signal
import socket
import subprocess
import sys

import pytest
import tiny_run
import torch

from dehaze_nb.errors import DehazeError
from dehaze_nb.files import fingerprint
from dehaze_nb.networks.base import Architecture
from dehaze_nb.training import engine
from dehaze_nb.training.run_folder import load_state
from dehaze_nb.training.stage import train_network


def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    killed = subprocess.run([sys.executable, tiny_run.__file__, "die", tmp_path / "killed"])
    assert killed.returncode == -signal.SIGKILL
    assert len(load_state(tmp_path / "killed")["history"]) == 3
    (leftover := tmp_path / "killed/.partial-0.pt").write_text("half a checkpoint")
    resumed = tiny_run.run(tmp_path / "killed", seed=1, noise=0.1)
    assert torch.equal(resumed, tiny_run.run(tmp_path / "unbroken", noise=0.1))
    assert not leftover.exists()
    for name in ("losses.csv", "losses.png", "samples.png", "settings.json"):
        assert (tmp_path / "killed" / name).read_bytes() == (
            tmp_path / "unbroken" / name
        ).read_bytes()


def test_two_processes_train_in_step_and_match_one(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    subprocess.run(
        [*launch, tiny_run.__file__, "share", tmp_path],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
        check=True,
        timeout=300,
    )
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    assert torch.equal(first, second)
    torch.testing.assert_close(first, tiny_run.run(tmp_path / "alone"), atol=1e-4, rtol=0)


@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
def test_a_non_finite_loss_leaves_the_last_good_checkpoint(tmp_path, monkeypatch, poison):
    monkeypatch.setattr(engine, "SAVE_EVERY", 0)
    with pytest.raises(DehazeError, match=r"step 2: .* not finite"):
        tiny_run.run(tmp_path, fault=lambda step: poison if step == 2 else 1.0)
    state = load_state(tmp_path)
    assert len(state["history"]) == 1
    assert all(tensor.isfinite().all() for tensor in state["recipe"].values())


def test_a_full_disk_gets_one_line_and_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    def fill_disk(step):
        if step == 3:  # too little for a checkpoint, and enough for the samples
            resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
        return 1.0

    monkeypatch.setattr(engine, "SAVE_EVERY", 0)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(DehazeError, match=r"^step 3: .*File too large; the last .* is whole$"):
            tiny_run.run(tmp_path, fault=fill_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(load_state(tmp_path)["history"]) == 2 and not list(tmp_path.glob(".partial*"))


def test_exhausted_memory_gets_one_line_and_other_errors_their_traceback(tmp_path):
    with pytest.raises(DehazeError, match=r"^step 1: memory ran out .* has no checkpoint$"):
        tiny_run.run(tmp_path, fault=lambda step: torch.empty(2**55))
    with pytest.raises(RuntimeError, match="must match"):
        tiny_run.run(tmp_path, fault=lambda step: torch.ones(2) + torch.ones(3))


RECIPE = """
import torch
from dehaze_nb.training.engine import Recipe

class Mine(Recipe):
    def __init__(self, network, calls):
        super().__init__()
        self.network, self.calls = network, calls

    def optimizers(self, rate):
        return {"all": torch.optim.Adam(self.parameters(), rate)}

    def updates(self, batch):
        self.calls.pop()
        yield "all", {"level": (self.network(batch["hazy"]) - 0.25).square().mean()}

    def preview(self, batch):
        return [batch["hazy"]]
"""
EDITED = RECIPE.replace("0.25", "0.75")


@pytest.fixture
def stage(tmp_path, monkeypatch):
    """Trains a recipe's source for three steps, or stops it sooner; gives the steps that it ran."""
    monkeypatch.setattr(engine, "SAVE_EVERY", 0)

    def run(source, allowed=3):
        exec(source, scope := {"__name__": "mine"})
        recipe, calls = scope["Mine"], [None] * allowed
        arguments = tiny_run.examples, engine.Schedule(3, 1, 0.01), tmp_path, {}
        train_network(Architecture("aod"), lambda network: recipe(network, calls), *arguments)
        return allowed - len(calls)

    return run


def test_an_edited_recipe_trains_anew_and_a_comment_does_not(stage):
    assert [stage(RECIPE), stage("# a remark" + RECIPE), stage(EDITED)] == [3, 0, 3]


def test_a_stage_left_by_other_code_says_so_and_does_not_resume(stage, capsys):
    with pytest.raises(IndexError):
        stage(RECIPE, allowed=2)
    assert stage(EDITED) == 3 and "left unfinished by other code" in capsys.readouterr().err
    assert stage(RECIPE) == 1


def as_released(cache):
    """Give the only stage the name and the settings.json of version 0.1."""
    (folder,) = cache.iterdir()
    folder = folder.rename(cache / f"aod-{fingerprint({})}")
    settings = json.loads((folder / "settings.json").read_text())
    del settings["code"]
    (folder / "settings.json").write_text(json.dumps(settings))
    return {path: path.read_bytes() for path in folder.iterdir()}


def test_a_finished_released_stage_serves_until_the_code_is_edited(stage, tmp_path):
    stage(RECIPE)
    files = as_released(tmp_path)
    assert [stage(RECIPE), stage(EDITED), stage(RECIPE)] == [0, 3, 0]
    assert all(path.read_bytes() == content for path, content in files.items())


def test_an_unfinished_released_stage_is_kept_and_not_resumed(stage, tmp_path, capsys):
    with pytest.raises(IndexError):
        stage(RECIPE, allowed=2)
    files = as_released(tmp_path)
    assert stage(RECIPE) == 3 and "left unfinished by other code" in capsys.readouterr().err
    assert all(path.read_bytes() == content for path, content in files.items())
