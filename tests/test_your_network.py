"""docs/your_network.md runs as it is written, but for the size of the training."""

import contextlib
import csv
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from dehaze_nb.cli import main
from dehaze_nb.pictures import write_rgb
from dehaze_nb.samples import sample

PAGE = (Path(__file__).resolve().parents[1] / "docs/your_network.md").read_text(encoding="utf-8")
FILES = re.findall(r"Save this as `(\S+)`.*?^```\w+\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
LINES = re.findall(r"^(?:dehaze|pdflatex) .*", PAGE.replace("\\\n", ""), re.MULTILINE)
*COMMANDS, COMPILE = map(shlex.split, LINES)
SMALL = ["--steps", "30", "--crop", "32", "--batch", "4", "--lr", "0.003"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    photo, rng = sample("aerial_town", 256), np.random.default_rng(0)
    with contextlib.chdir(folder := tmp_path_factory.mktemp("paper")):
        for name, count in {"train": 10, "indoor": 2, "outdoor": 2}.items():
            for number in range(1, count + 1):
                top, left = rng.integers(100, size=2)
                clear = photo[top : top + 48, left : left + 64] / 400
                write_rgb(f"{name}/gt/{number}.png", clear.astype(np.float32))
                write_rgb(f"{name}/hazy/{number}.png", (0.6 * clear + 0.36).astype(np.float32))
        for name, text in FILES:
            Path(name).write_text(text)
        for _, *words in COMMANDS:
            assert main(words + SMALL * (words[0] == "train")) == 0, words
    return folder


def test_the_trained_network_stands_beside_four_baselines_on_two_sets(folder):
    rows = list(csv.DictReader((folder / "scores/table.csv").read_text().splitlines()))
    assert len(rows) == 6 and (rows[0]["Method"], rows[-1]["Method"]) == ("Input", "Ours")
    for column in ("indoor PSNR", "outdoor PSNR"):
        assert float(rows[-1][column]) > float(rows[0][column]) + 3
    assert r"\multicolumn{3}{c}{outdoor}" in (folder / "scores/table.tex").read_text()
    assert (folder / "figure.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="compiling the table needs pdflatex")
def test_the_table_and_the_figure_compile_and_fit_the_page(folder):
    done = subprocess.run(COMPILE, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout
    assert "figure.pdf" in done.stdout and (folder / "paper.pdf").exists()
