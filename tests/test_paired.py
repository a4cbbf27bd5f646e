"""`dehaze train --recipe paired`, with a network in a file."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dehaze_nb import load
from dehaze_nb.cli import main
from dehaze_nb.data.synthesis import synthetic_scene
from dehaze_nb.inference.methods import load_for_tables
from dehaze_nb.metrics import psnr
from dehaze_nb.pictures import read_rgb, write_rgb
from dehaze_nb.training.holdout import hold_out
from dehaze_nb.weights import load_weights, shipped_weights

NET = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = torch.nn.Conv2d(3, 3, 1)
        self.tied = self.mix

    def forward(self, images):
        return images + self.mix(images - 0.5)
"""


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(NET)
    for scene in range(4):
        clear = synthetic_scene(np.random.default_rng(scene), 40, 48)
        write_rgb(f"data/gt/{scene}.png", clear)
        for level in (1, 2):
            write_rgb(f"data/lq/{scene}_{level}_0.8.png", clear // 2 + 90 + level)
    command = ["train", "--recipe", "paired", "--method", "mine.py:Net", "--crop", "24"]
    return lambda *options: main([*command, "data", "--steps", "4", "--batch", "2", *options])


def scores(printed):
    return {row: float(value) for row, value in re.findall(r"\n  (\w+) +([\d.]+)", printed)}


def test_a_network_learns_and_the_printed_scores_are_those_of_its_file(train, capsys):
    assert train("--steps", "40", "--lr", "0.1", "--loss", "l1", "--loss", "ssim=0.2") == 0
    printed = capsys.readouterr().out
    assert "6 pairs" in printed and scores(printed)["best"] > scores(printed)["input"] + 5
    (held,) = hold_out(list(Path("data/gt").iterdir()), Path)[1]
    best = load_for_tables("mine.py:Net", "runs/Net/best.safetensors")
    results = [best(read_rgb(path)) for path in Path("data/lq").glob(f"{held.stem}_*")]
    measured = np.mean([psnr(result, read_rgb(held)) for result in results])
    assert scores(printed)["best"] == pytest.approx(measured, abs=1e-3)

    (stage,) = Path("runs/Net/stages").iterdir()
    events = EventAccumulator(str(stage)).Reload()
    assert len(events.Scalars("loss/ssim")) == 40 and events.Tags()["images"] == ["samples"]
    curve = events.Scalars("held out/PSNR")
    assert [point.step for point in curve] == list(range(4, 41, 4))
    assert max(point.value for point in curve) == pytest.approx(measured, abs=1e-3)


def test_the_best_weights_are_kept_when_a_run_gets_worse(train, capsys):
    for path in Path("data/gt").iterdir():  # validation wants the input kept; training does not
        other = synthetic_scene(np.random.default_rng(10 + int(path.stem)), 40, 48)
        write_rgb(f"val/hazy/{path.name}", other)
        write_rgb(f"val/clear/{path.name}", other)
    assert train("--val", "val", "--steps", "20", "--lr", "0.1", "--val-every", "1") == 0
    printed = capsys.readouterr().out
    (table,) = Path("runs").rglob("losses.csv")
    curve = [float(row["held out/PSNR"]) for row in csv.DictReader(table.read_text().splitlines())]
    assert "8 pairs" in printed and max(curve) > curve[-1] + 1
    assert scores(printed)["best"] == pytest.approx(max(curve), abs=1e-3)
    assert scores(printed)["last"] == pytest.approx(curve[-1], abs=1e-3)


def test_an_edit_trains_anew_and_a_comment_does_not(train):
    weights = []
    for text in NET, "# mine" + NET, NET.replace("0.5", "0.4"):
        Path("mine.py").write_text(text)
        assert train() == 0
        weights.append(load_file("runs/Net/last.safetensors")["mix.weight"])
    assert len(list(Path("runs/Net/stages").iterdir())) == 2
    assert torch.equal(weights[0], weights[1]) and not torch.equal(weights[0], weights[2])


def test_a_shipped_network_is_tuned_from_its_weights(train, capsys):
    start = str(shipped_weights("aod"))
    assert train("--method", "aod", "--weights", start, "--lr", "1e-7") == 0
    printed = scores(capsys.readouterr().out)
    assert printed["last"] == pytest.approx(printed["start"], abs=0.05)
    assert load("runs/aod/best.safetensors").name == "aod"


def test_a_working_size_holds_in_training_and_in_validation(train, capsys):
    checked = NET.replace(
        "        return", "        assert max(images.shape) <= 24\n        return"
    )
    Path("mine.py").write_text(checked + "\nNet.working_size = 24\n")
    assert train("--lr", "0.1") == 0
    (table,) = Path("runs").rglob("losses.csv")
    *_, last = csv.DictReader(table.read_text().splitlines())
    printed = scores(capsys.readouterr().out)
    assert printed["last"] == pytest.approx(float(last["held out/PSNR"]), abs=1e-3)


def test_a_method_that_shares_its_network_trains_todays_and_keeps_its_name(train):
    assert train("--method", "restorer", "--steps", "1") == 0
    path = Path("runs/restorer/best.safetensors")
    assert load_weights(path).architecture.name == "fast2" and load(path).name == "restorer"


def test_an_own_network_teaches_with_its_weights(train):
    assert train() == 0
    folders = ["--hazy", "data/lq", "--clear", "data/gt", "-o", "run", "--profile", "smoke"]
    teachers = ["--teachers", "clahe", "mine.py:Net=runs/Net/best.safetensors"]
    assert main(["train", *folders, *teachers]) == 0
    assert load_weights(Path("run/student.safetensors")).training["teachers"][1][0] == "Net"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--loss", "l3"], "no loss is called 'l3'"),
        (["--method", "dcp"], "'dcp' is no network"),
        (["--method", "fast2"], "'fast2' is no network"),
        (["--method", "torch.nn:Identity"], "no parameters"),
        (["--val", "data/gt"], "holds no pairs"),
        (["--hazy", "data/lq"], "--hazy goes with"),
    ],
)
def test_mistakes_get_one_line(train, capsys, options, cause):
    assert train(*options) == 1
    message = capsys.readouterr().err
    assert cause in message and message.count("\n") == 1
