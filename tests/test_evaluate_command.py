"""`dehaze evaluate` and `dehaze figure` on flat pictures, whose scores follow from their levels."""

import csv
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from filelock import FileLock

from dehaze_nb.cli import main
from dehaze_nb.inference.registry import METHODS, register
from dehaze_nb.pictures import read_rgb, write_rgb


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])


def paint(levels):
    for name, level in levels.items():
        write_rgb(name, np.full((16, 24, 3), level, np.uint8))


def pairs(folder, count=2):
    """Picture n is 10 n levels too bright."""
    for n in range(1, count + 1):
        paint({f"{folder}/hazy/{n}.png": 100 + 10 * n, f"{folder}/gt/{n}.png": 100})


def decibels(*errors):
    return pytest.approx(np.mean(20 * np.log10(255 / np.array(errors))), abs=1e-4)


def table(words, status=0):
    assert main(["evaluate", *words.split(), "--overwrite"]) == status
    lines = csv.DictReader(Path("evaluation/table.csv").read_text(encoding="utf-8").splitlines())
    return {
        line["Method"]: {k: float(v) if v[:1].isdigit() else v for k, v in line.items()}
        for line in lines
    }


def refused(words, capsys):
    assert main(words.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


def cameras():
    for camera, level in {"cam1": 100, "cam2": 200}.items():
        paint({f"set/hazy/{camera}/7.png": level + 20, f"set/gt/{camera}/7.png": level})


def test_a_missing_result_is_not_borrowed_from_another_camera():
    cameras()
    paint({"theirs/cam1/7.png": 110})
    row = table("set -m theirs", status=1)["theirs"]
    assert row["PSNR"] == "" and "no result for" in row["Note"]


@pytest.mark.parametrize("more", ["", "--limit 1"])
def test_one_result_for_two_pictures_stops_the_run(capsys, more):
    cameras()
    paint({"theirs/7.png": 110})
    line = refused(f"evaluate set -m theirs {more}", capsys)
    assert all(str(Path(name)) in line for name in ("theirs/7.png", "cam1/7.png", "cam2/7.png"))


def test_results_are_found_as_basicsr_names_them():
    pairs("set")
    paint({"vis/set/1_MyNet.png": 101, "vis/set/2_MyNet.png": 102, "vis/other/1_MyNet.png": 0})
    assert table("set -m vis")["vis"]["PSNR"] == decibels(1, 2)


def test_equal_inputs_keep_their_own_results():
    paint({f"set/{side}/{n}.png": 100 for side in ("hazy", "gt") for n in (1, 2)})
    paint({"theirs/1.png": 101, "theirs/2.png": 110})
    assert table("set -m theirs")["theirs"]["PSNR"] == decibels(1, 10)


def test_lq_is_scored_against_gt():
    paint({"set/lq/1.png": 110, "set/gt/1.png": 100})
    assert table("set -m clahe")["Input"]["PSNR"] == decibels(10)


def test_results_inside_the_set_are_no_inputs(capsys):
    paint({"set/1.png": 100, "set/theirs/1.png": 50})
    assert table("set -m set/theirs --metric brightness")["theirs"]["Brightness"] == 0.5
    printed = capsys.readouterr().out
    assert "set, 1 pictures" in printed and "theirs/1.png" in printed


def test_an_edit_to_a_method_or_a_metric_brings_new_scores():
    pairs("set")
    for step, scale in ((1, 1), (5, 1), (5, 2)):
        Path("method.py").write_text(f"def darken(image):\n    return image - {step}")
        Path("metric.py").write_text(f"def gap(a, b):\n    return {scale} * (a - b).mean()")
        words = "set -m method.py:darken --label A --metric psnr --metric metric.py:gap"
        row = table(words)["A"]
        assert (row["PSNR"], row["gap"]) == (decibels(10 - step, 20 - step), scale * (15 - step))


def test_an_edited_registered_method_is_scored_anew_under_the_same_version(monkeypatch):
    pairs("set", 1)
    monkeypatch.setitem(METHODS, "edited", None)  # so that it is gone afterwards
    del METHODS["edited"]
    for function, error in ((lambda image: image - 1, 9), (lambda image: image - 5, 5)):
        register("edited", function, version="1")
        assert table("set -m edited")["edited"]["PSNR"] == decibels(error)


def test_a_second_run_on_one_folder_is_refused(capsys):
    pairs("set")
    Path("evaluation").mkdir()
    with FileLock("evaluation/.lock"):
        assert "another run" in refused("evaluate set -m clahe --overwrite", capsys)
    assert not Path("evaluation/table.csv").exists() and "CLAHE" in table("set -m clahe")


def test_several_sets_each_get_their_metrics_and_their_saved_results():
    pairs("a")
    paint({"b/1.png": 60, "b/day/1.jpg": 80, "b/day/1.png": 90, "photos/1.png": 30})
    Path("method.py").write_text("def half(image):\n    return image // 2")
    sets = "a b --clear photos --metric psnr --metric brightness"
    row = table(f"{sets} -m method.py:half --label Half --save-results")["Half"]
    assert (row["a PSNR"], row["b Brightness"]) == (decibels(45, 40), 0.5)
    assert row["photos Harm, dB"] == decibels(15) and "b PSNR" not in row
    assert read_rgb("evaluation/results/Half/b/day/1.png.png").max() == 45
    assert Path("evaluation/scores.csv").read_text().endswith(",photos\n")
    assert table(f"{sets} -m evaluation/results/Half")["Half"] == row


def test_a_capped_row_is_marked_compared_on_its_own_pictures_and_not_ranked():
    pairs("set", 4)
    paint({"few/1.png": 101, "few/3.png": 103} | {f"all/{n}.png": 105 for n in range(1, 5)})
    rows = table("set -m few -m all -m yoly --limit few=2 --limit yoly=0 --metric psnr")
    assert rows["few"]["PSNR"] == decibels(1, 3) and "2 of the 4 pictures" in rows["few"]["Note"]
    assert rows["few"]["PSNR: change"] == pytest.approx(20) and "skipped" in rows["YOLY"]["Note"]
    latex = Path("evaluation/table.tex").read_text(encoding="utf-8")
    assert r"few & 43.36$^\dagger$ \\" in latex and r"all & \textbf{34.15} \\" in latex
    assert Path("evaluation/scores.csv").read_text().count("few,") == 2


def test_harms_tenth_percentile_and_the_distance_from_a_reference():
    paint({"set/hazy/a.png": 0, "set/white/a.png": 255, "theirs/a.png": 255})
    paint({f"photos/{n}.png": 100 for n in range(1, 12)})
    paint({f"theirs/{n}.png": 100 + n for n in range(1, 12)})
    rows = table("set -m theirs --reference set/white --clear photos --metric lost")
    assert rows["theirs"]["Harm, 10th pct."] == decibels(10)
    assert [row["CIE76 from white"] for row in rows.values()] == pytest.approx([100, 0], abs=0.01)


def test_pyiqa_gets_tensors_and_says_which_way_is_better(monkeypatch):
    def distance(result, truth):
        assert result.shape == (1, 3, 16, 24)
        return 255 * (result - truth).mean()

    distance.lower_better, distance.metric_mode = True, "FR"
    fake = SimpleNamespace(list_models=lambda: ["lpips"], create_metric=lambda *a, **k: distance)
    monkeypatch.setitem(sys.modules, "pyiqa", fake)
    monkeypatch.setattr(
        "dehaze_nb.evaluation.added_metrics.metadata", SimpleNamespace(version=lambda name: "0")
    )
    pairs("set")
    assert table("set -m clahe --metric lpips")["Input"]["LPIPS"] == pytest.approx(15)
    assert "LPIPS ↓" in Path("evaluation/table.md").read_text(encoding="utf-8")


def test_the_figure_shows_each_photos_own_score_and_the_chosen_box(monkeypatch):
    from dehaze_nb import plots

    drawn, show_rows = [], plots.show_rows
    monkeypatch.setattr(
        plots, "show_rows", lambda *a, **k: drawn.extend([*a, k]) or show_rows(*a, **k)
    )
    pairs("set", 3)
    paint({"theirs/1.png": 101, "theirs/3.png": 103})
    words = "figure set -m theirs --metric psnr --photo 3@6,8,12,4 --photo 1.png@none --width 2"
    assert main(words.split()) == 0
    panels, _, captions, options = drawn
    assert [[panel.max() for panel in row] for row in panels] == [[130, 103, 100], [110, 101, 100]]
    assert captions == [["PSNR 18.59", "PSNR 38.59"], ["PSNR 28.13", "PSNR 48.13"]]
    assert options["zooms"] == [(0.25, 0.5, 0.5, 0.25), None]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("figure set --photo 9", "no photo 9"),
        ("figure set --photo 7", "could be cam1/7.png or cam2/7.png"),
        ("figure set --photo cam1/7@20,0,8,8", "does not lie inside"),
        ("figure set -o set/gt/cam1/7.png", "exists"),
        ("evaluate set -m clahe --limit dcp=1", "no --method"),
        ("evaluate set --label A -m clahe", "after the --method"),
    ],
)
def test_a_mistake_gets_one_line(capsys, words, message):
    cameras()
    assert message in refused(words, capsys)
