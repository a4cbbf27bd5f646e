"""`evaluate` and `dehaze evaluate`, on generated sets whose right answers are known."""

import csv
import importlib.util
import json
import re
import shutil
import tracemalloc

import cv2
import numpy as np
import pytest

from dehaze_nb import metrics
from dehaze_nb.cli import main
from dehaze_nb.data.layouts import Box, write_annotation
from dehaze_nb.data.miniature import write_miniature
from dehaze_nb.data.sets import open_set
from dehaze_nb.errors import DehazeError
from dehaze_nb.evaluation.bootstrap import resampled_mean, with_interval
from dehaze_nb.evaluation.detector import Detections, Detector, load_detector, quiet_ultralytics
from dehaze_nb.evaluation.evaluate import evaluate
from dehaze_nb.evaluation.scores import Scores, dehazed
from dehaze_nb.inference.dehazer import Dehazer
from dehaze_nb.inference.methods import load
from dehaze_nb.pictures import write_rgb


def method(function, version="1"):
    return Dehazer("mine", "Mine", function, version)


def flat(level, size=(24, 32)):
    return np.full((*size, 3), level, np.uint8)


@pytest.fixture
def pairs(tmp_path):
    """Six pairs; picture n is 10 n levels too bright."""
    for number in range(1, 7):
        write_rgb(tmp_path / f"pairs/hazy/{number}.png", flat(100 + number * 10))
        write_rgb(tmp_path / f"pairs/clear/{number}.png", flat(100))
    return tmp_path / "pairs"


def bright_squares(image):
    """A detector of the objects that `street` paints."""
    _, _, found, _ = cv2.connectedComponentsWithStats((image[..., 0] > 150).astype(np.uint8))
    boxes = np.hstack([found[1:, :2], found[1:, :2] + found[1:, 2:4]])
    return Detections(boxes, np.full(len(boxes), 0.9), ("motorcycle",) * len(boxes))


DETECTOR = Detector(bright_squares, ("car", "motorcycle"), "squares", "1", "Detector: squares.")


def street(folder, count, size=(24, 32), label="motorbike"):
    for number in range(count):
        image = flat(50, size)
        image[4:8, 10:14], image[-1, -1, 1] = 200, number
        write_rgb(folder / f"JPEGImages/{number}.png", image)
        boxes = [Box(label, (10, 4, 14, 8)), Box("lamp", (0, 0, 2, 2))]
        write_annotation(folder / f"Annotations/{number}.xml", boxes, size)
    return open_set(folder)


def test_need_20_one_protocol_with_per_picture_scores_and_versions(pairs, tmp_path, capsys):
    for number in range(1, 7):
        write_rgb(tmp_path / f"halved/{number}.png", flat(100 + number * 5))
    command = ["evaluate", str(pairs), "-m", str(tmp_path / "halved"), "-o", str(tmp_path / "out")]
    assert main(command) == 0
    assert "PSNR: 8-bit RGB at full size" in capsys.readouterr().out

    expected = 20 * np.log10(255 / np.arange(10, 70, 10))
    before, after = csv.reader((tmp_path / "out/table.csv").read_text().splitlines()[1:])
    assert (before[0], float(before[1])) == ("Input", pytest.approx(expected.mean()))
    assert list(map(float, after[2:5])) == pytest.approx([20 * np.log10(2)] * 3)
    lines = list(csv.DictReader((tmp_path / "out/scores.csv").read_text().splitlines()))
    assert [float(line["value"]) for line in lines[:6]] == pytest.approx(expected)
    assert len(lines) == 2 * 2 * 6 and lines[0]["picture"] == "1.png"

    record = (tmp_path / "out/table.json").read_text()
    assert {"pillow", "torch"} <= json.loads(record)["versions"].keys()
    assert json.loads(record)["data"][0]["pictures"] == 6 and str(tmp_path) not in record
    assert main(command) != 0 and "--overwrite" in capsys.readouterr().err


def test_need_21_fade_has_its_input_row_its_companions_and_its_source(tmp_path):
    data = open_set("urhi", write_miniature(tmp_path, ["urhi"], count=2, size=(64, 64)))
    methods = {"Black": method(np.zeros_like)}
    evaluation = evaluate(data, methods, metrics=["fade"], cache=tmp_path / "cache")
    table = evaluation.table(columns=["fade"])
    assert [column.key for column in table.columns] == ["fade", "brightness", "grain", "tint"]
    assert list(evaluation.scores["Input"]["fade"]) == [
        metrics.fade(e.read()) for e in data.examples
    ]
    assert "port of Choi" in table.text() and table.warning.startswith("No result")
    assert "Black: FADE is undefined on 2 of 2 pictures" in table.text()


def test_need_22_detection_states_its_protocol_and_reports_a_drop(tmp_path):
    data, methods = street(tmp_path / "set", 5), {"Dim": method(lambda image: image // 2)}
    evaluation = evaluate(data, methods, metrics=(), detector=DETECTOR, cache=tmp_path / "cache")
    assert evaluation.cells["Input"]["ap_motorcycle"].value == 100
    drop = evaluation.cells["Dim"]["map"]
    assert (drop.value, drop.change, drop.low, drop.high) == (0, -100, -100, -100)
    for words in [
        "Detector: squares",
        "VOC all-point",
        "motorbike as motorcycle (5)",
        "class: lamp",
    ]:
        assert words in evaluation.table().text()


def test_a_users_labels_can_be_mapped_and_odd_ones_are_pointed_out(tmp_path):
    street(tmp_path / "set", 3, label="moped")
    (tmp_path / "set/Annotations/0.xml").unlink()
    write_annotation(tmp_path / "set/Annotations/1.xml", [Box("moped", (20, 8, 28, 16))], (48, 64))
    data = open_set(tmp_path / "set")
    options = {"metrics": (), "detector": DETECTOR, "cache": tmp_path / "cache"}
    with pytest.raises(DehazeError, match="--class"):
        evaluate(data, {}, **options)
    evaluation = evaluate(data, {}, aliases={"moped": "motorcycle"}, **options)
    assert evaluation.cells["Input"]["map"].value == 25
    text = evaluation.table().text()
    assert "VOC file: 1 pictures, such as 0.png" in text and "picture's: 1 pictures" in text


def test_harm_is_psnr_against_the_clear_photo_itself(pairs, tmp_path):
    methods = {"Darker": method(lambda image: image - 10), "Folder": pairs / "hazy"}
    data = open_set(pairs)
    evaluation = evaluate(data, methods, clear=data, cache=tmp_path / "cache")
    assert evaluation.cells["Input"]["harm"].value == 50
    assert evaluation.cells["Darker"]["harm"].value == pytest.approx(20 * np.log10(25.5))
    assert list(evaluation.cells["Folder"]) == ["psnr", "ssim"]
    assert re.search("Not run, Folder: .*1.png fits both", evaluation.table().text())


def test_only_what_changed_is_computed_again(pairs, tmp_path, monkeypatch):
    calls, cache = [], tmp_path / "cache"
    keep = Scores.keep
    monkeypatch.setattr(Scores, "keep", lambda *given: calls.extend(given[2]) or keep(*given))

    def run(folder, version="1"):
        calls.clear()
        counted = method(lambda image: calls.append("dehaze") or image - 5, version)
        evaluation = evaluate(open_set(folder), {"A": counted}, metrics=["psnr"], cache=cache)
        return calls.count("dehaze"), calls.count("psnr"), evaluation.cells["A"]["psnr"].value

    *work, first = run(pairs)
    assert work == [6, 12]
    moved = pairs.rename(tmp_path / "moved")
    assert run(moved) == (0, 0, first)
    write_rgb(moved / "hazy/1.png", flat(250))
    assert run(moved)[:2] == (1, 2)
    write_rgb(moved / "clear/2.png", flat(0))
    assert run(moved)[:2] == (0, 2)
    assert run(moved, version="2")[:2] == (6, 6)


def test_what_is_missing_is_shown_and_the_rest_is_finished(pairs, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("DEHAZE_WEIGHTS", str(tmp_path))
    (pairs / "hazy/6.png").write_bytes(b"broken")
    write_rgb(tmp_path / "partial/1.png", flat(100))
    methods = ["-m", "ridcp", "-m", str(tmp_path / "partial"), "-m", "clahe"]
    options = ["--data-root", str(tmp_path), "-o", str(tmp_path / "out")]
    assert main(["evaluate", str(pairs), *methods, *options]) == 1
    printed = capsys.readouterr()
    assert "6.png" in printed.err and len(printed.err.splitlines()) == 1
    assert "pairs, 5 pictures" in printed.out
    rows = {
        row[0]: row for row in csv.reader((tmp_path / "out/table.csv").read_text().splitlines())
    }
    assert rows["RIDCP"][1] == "" and "no weights" in rows["RIDCP"][-1]
    assert rows["partial"][1] == "" and "no result for" in rows["partial"][-1]
    assert float(rows["CLAHE"][1]) > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-m", "dpc"], "is no method"),
        (["-m", "dcp", "--metric", "pnsr"], "no metric"),
        (["-m", "dcp", "--limit", "0"], "at least one"),
        (["-m", "dcp", "--weights", "d4=file"], "no --method"),
        (["-m", "d4", "--weights", "d4=absent"], "not a file"),
    ],
)
def test_a_mistake_gets_one_line(pairs, tmp_path, capsys, words, message):
    assert main(["evaluate", str(pairs), "-o", str(tmp_path / "out"), *words]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_the_interval_covers_the_truth_about_19_times_in_20():
    rng = np.random.default_rng(0)
    found = [with_interval(0, resampled_mean(rng.normal(1, 2, 60)), 60) for _ in range(200)]
    assert 0.9 < np.mean([interval.low < 1 < interval.high for interval in found]) < 0.99


def test_memory_does_not_hold_the_pictures(tmp_path):
    def peak(count):
        data = street(tmp_path / f"RTTS{count}", count, size=(128, 128))
        options = {"metrics": ["brightness"], "detector": DETECTOR, "cache": tmp_path / f"{count}"}
        options["workers"] = 1
        tracemalloc.start()
        evaluate(data, {"Same": method(lambda image: image)}, **options)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    few, many = peak(5), peak(45)
    assert (many - few) / 40 < 128 * 128 * 3 / 10


def test_agreement_with_an_independent_scorer(shared, tmp_path):
    for name in ("fog", "sots"):
        source = open_set(f"test_{name}", shared / "data")
        chosen = sorted(source.examples, key=lambda example: example.path.stat().st_size)[:3]
        for example, result in zip(
            chosen, dehazed([e.path for e in chosen], load("clahe"), tmp_path), strict=True
        ):
            files = [path for path in (example.path, example.clear, example.annotation) if path]
            copies = {path: tmp_path / path.relative_to(shared) for path in files}
            copies[result] = tmp_path / name / f"{example.path.stem}.png"
            for path, copy in copies.items():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)

    def ours(name, **options):
        data = open_set(f"test_{name}", tmp_path / "data")
        return evaluate(data, {"A": tmp_path / name}, cache=tmp_path, **options).cells["A"]

    detector = load_detector(shared / "reference/yolo11n_int8_openvino_model")
    fog, sots = ours("fog", metrics=["fade"], detector=detector), ours("sots")
    specification = importlib.util.spec_from_file_location("scorer", shared / "tools/yardstick.py")
    specification.loader.exec_module(scorer := importlib.util.module_from_spec(specification))
    # The scorer has no VOC extra pixel and a fixed list of classes. On 11 boxes either one moves AP
    # by points, so it gets the same boxes in its own convention, and the classes that are labelled.
    read = scorer.truth_boxes
    scorer.truth_boxes = lambda xml: [(n, np.subtract(box, [1, 1, 0, 0])) for n, box in read(xml)]
    scorer.CLASSES = [key.removeprefix("ap_") for key in fog if key.startswith("ap_")]
    with quiet_ultralytics():
        theirs = scorer.score(tmp_path, tmp_path / "data")

    assert theirs["fog.ap50_pooled"] > 20
    assert fog["pooled_ap"].value == pytest.approx(theirs["fog.ap50_pooled"], abs=0.01)
    assert fog["map"].value == pytest.approx(theirs["fog.map50"], abs=0.01)
    assert fog["fade"].value == pytest.approx(theirs["fog.fade"], abs=0.01)
    assert sots["psnr"].value == pytest.approx(theirs["sots.psnr"], abs=0.01)
    assert sots["ssim"].value == pytest.approx(theirs["sots.ssim"], abs=0.001)
