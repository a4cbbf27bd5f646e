"""Exported ONNX files."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from generated import generate_weights

import dehaze_nb
from dehaze_nb.cli import main
from dehaze_nb.evaluation.benchmark import Trial, measure_here
from dehaze_nb.inference.methods import load
from dehaze_nb.inference.runtime import start_session
from dehaze_nb.samples import sample


@pytest.mark.parametrize(("name", "strength"), [("fast", 1), ("student", 1.5)])
def test_the_graph_equals_python_at_any_size(name, strength, tmp_path, monkeypatch):
    method = name if name == "fast" else str(generate_weights(tmp_path, name))
    path, dehazer = tmp_path / "out" / "model.onnx", load(method, device="cpu")
    command = ["export", "--method", method, "--strength", str(strength), "-o", str(path)]
    assert main(command) == 0 and list(path.parent.iterdir()) == [path]
    assert str(Path(dehaze_nb.__file__).parent).encode() not in path.read_bytes()
    session, photo = start_session(path.read_bytes()), sample("mountain", 300)
    for size in [(1, 1), (300, 5), (7, 13), (64, 48), (333, 201), (901, 640)]:
        image = cv2.resize(photo, size)
        for batch in (image[None], np.stack([image // 2, image, image[::-1]])):
            for given, result in zip(batch, *session.run(None, {"image": batch}), strict=True):
                assert cv2.absdiff(result, dehazer(given, strength)).max() <= 1
    assert main(command) == 1, "an existing file is not replaced"
    monkeypatch.setattr("dehaze_nb.inference.export.export_graph", lambda _: path.read_bytes())
    cost = measure_here(Trial(method, 64, 48, seconds=0, case="onnx"))
    assert cost.baseline == "python" and cost.seconds > 0 and cost.peak_megabytes is None


OWN = """
import torch

class Darker(torch.nn.Module):
    multiple = 4

    def forward(self, images):
        return images * torch.nn.functional.interpolate(images[..., ::4, ::4], scale_factor=4)

class Branches(torch.nn.Module):
    def forward(self, images):
        return images if images.mean() > 0.5 else 1 - images
"""


def test_a_users_own_network_is_exported_or_refused_in_one_line(monkeypatch, tmp_path, capsys):
    monkeypatch.syspath_prepend(tmp_path)  # so that the path is put back afterwards
    (source := tmp_path / "mine.py").write_text(OWN)
    path, photo = tmp_path / "mine.onnx", sample("pagoda", 61)
    assert main(["export", "--method", f"{source}:Branches", "-o", str(path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search("cannot trace|does not run|levels from", line)  # by the version of torch
    assert not path.exists()
    assert main(["export", "--method", f"{source}:Darker", "-o", str(path)]) == 0
    (result,) = start_session(path.read_bytes()).run(None, {"image": photo[None]})
    assert cv2.absdiff(result[0], load(f"{source}:Darker")(photo)).max() <= 1
