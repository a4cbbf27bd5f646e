"""ONNX files and the benchmark."""

import csv
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
from generated import generate_weights

import dehaze_nb
from dehaze_nb.cli import main
from dehaze_nb.evaluation.benchmark import Trial, measure_here
from dehaze_nb.inference.methods import load
from dehaze_nb.samples import sample


@pytest.mark.parametrize(("name", "strength"), [("fast", 1), ("student", 1.5)])
def test_the_graph_equals_python_at_any_size(name, strength, tmp_path):
    method = name if name == "fast" else str(generate_weights(tmp_path, name))
    path, dehazer = tmp_path / "out" / "model.onnx", load(method, device="cpu")
    command = ["export", "--method", method, "--strength", str(strength), "-o", str(path)]
    assert main(command) == 0 and list(path.parent.iterdir()) == [path]
    assert str(Path(dehaze_nb.__file__).parent).encode() not in path.read_bytes()
    session, photo = onnxruntime.InferenceSession(path), sample("mountain", 300)
    for size in [(1, 1), (300, 5), (7, 13), (64, 48), (333, 201)]:
        image = cv2.resize(photo, size)
        for batch in (image[None], np.stack([image // 2, image, image[::-1]])):
            for given, result in zip(batch, *session.run(None, {"image": batch}), strict=True):
                assert cv2.absdiff(result, dehazer(given, strength)).max() <= 1
    assert main(command) == 1, "an existing file is not replaced"


def test_the_benchmark_reports_each_row_and_names_one_that_cannot_run(tmp_path, capsys):
    path = tmp_path / "times.csv"
    options = ["--sizes", "64x48", "--seconds", "0", "--csv", str(path)]
    assert main(["benchmark", "--methods", "absent", "dcp", *options]) == 1
    with path.open() as file:
        (row,) = csv.DictReader(file)
    assert (row["method"], row["width"], row["baseline"]) == ("dcp", "64", "clahe")
    ratio = float(row["milliseconds"]) / float(row["baseline_milliseconds"])
    assert float(row["ratio"]) == pytest.approx(ratio) and 50 < int(row["peak_megabytes"]) < 3000
    printed = capsys.readouterr()
    assert "64x48" in printed.out and "absent at 64x48" in printed.err


def test_the_benchmark_times_a_video_beside_a_plain_transcode():
    cost = measure_here(Trial("clahe", 64, 48, frames=3, seconds=0))
    assert cost.label == "CLAHE" and cost.seconds > 0 and cost.baseline_seconds > 0
