"""`dehaze benchmark`: every case runs, and none is judged by its time."""

import csv

import pytest

from dehaze_nb.cli import main
from dehaze_nb.evaluation.benchmark import Trial, measure_here


def test_the_benchmark_reports_each_row_and_names_one_that_cannot_run(tmp_path, capsys):
    path = tmp_path / "times.csv"
    options = ["--sizes", "64x48", "--seconds", "0", "--csv", str(path)]
    assert main(["benchmark", "--methods", "absent", "dcp", *options]) == 1
    with path.open() as file:
        (row,) = csv.DictReader(file)
    assert (row["method"], row["width"], row["baseline"]) == ("dcp", "64", "clahe")
    ratio = float(row["milliseconds"]) / float(row["baseline_milliseconds"])
    assert float(row["ratio"]) == pytest.approx(ratio) and 30 < int(row["peak_megabytes"]) < 3000
    printed = capsys.readouterr()
    assert "64x48" in printed.out and "absent at 64x48" in printed.err


@pytest.mark.parametrize(
    ("case", "frames", "baseline"),
    [
        *[(case, 0, "clahe") for case in ("16-bit", "float", "grey", "bgr", "strided")],
        ("cold", 0, "imports"),
        ("folder", 2, "recode"),
        ("video", 3, "transcode"),
    ],
)
def test_each_case_is_timed_beside_its_baseline(case, frames, baseline):
    cost = measure_here(Trial("fast", 64, 48, frames, seconds=0, case=case))
    assert (cost.label, cost.baseline) == ("Fast", baseline)
    assert cost.seconds > 0 and cost.baseline_seconds > 0
    assert case != "cold" or 30 < cost.peak_megabytes < 200
