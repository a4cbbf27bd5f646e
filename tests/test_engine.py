import os
import signal
import socket
import subprocess
import sys

import pytest
import tiny_run
import torch

from dehaze_nb.errors import DehazeError
from dehaze_nb.training import engine
from dehaze_nb.training.run_folder import load_state


def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    killed = subprocess.run([sys.executable, tiny_run.__file__, "die", tmp_path / "killed"])
    assert killed.returncode == -signal.SIGKILL
    assert len(load_state(tmp_path / "killed")["history"]) == 3
    resumed = tiny_run.run(tmp_path / "killed", seed=1, noise=0.1)
    assert torch.equal(resumed, tiny_run.run(tmp_path / "unbroken", noise=0.1))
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
