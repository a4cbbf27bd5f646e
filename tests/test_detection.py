"""Average precision against pycocotools, and the terms on which Ultralytics is used."""

import os
import subprocess
import sys

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from dehaze_nb.data.layouts import Box
from dehaze_nb.evaluation.detector import Detections
from dehaze_nb.evaluation.precision import Tally

NAMES = ("bus", "car", "person")


def random_picture(rng):
    """Objects on a grid, so that VOC's and COCO's rules for choosing among boxes agree."""
    boxes, found = [], []
    for cell in range(rng.integers(7)):
        corners = np.array([0, 0, 40, 30.0]) + np.array([100, 0, 100, 0]) * cell
        box = Box(str(rng.choice(NAMES)), tuple(corners), difficult=rng.random() < 0.25)
        boxes.append(box)
        for _ in range(rng.integers(2 if box.difficult else 4)):
            name = box.name if rng.random() < 0.8 else str(rng.choice(NAMES))
            found.append((corners + rng.uniform(-11, 11, 4), name))
    confidences = rng.random(len(found)).astype(np.float32)
    corners = np.reshape([corners for corners, _ in found], (-1, 4))
    return Detections(corners, confidences, tuple(name for _, name in found)), boxes


def our_ap(pictures):
    tally = Tally({name: name for name in NAMES})
    for found, boxes in pictures:
        tally.add(found, boxes)
    return tally.resampled()


def coco_ap(pictures, names):
    """AP of `names` as one class. Sampling recall between its steps makes COCO's AP exact."""

    def record(picture, name, corners, **more):
        left, top, right, bottom = corners
        box = [left, top + 1000 * NAMES.index(name), right - left, bottom - top]
        return {"image_id": picture, "category_id": 1, "bbox": box, **more}

    labelled, detected = [], []
    for picture, (found, boxes) in enumerate(pictures):
        for box in (box for box in boxes if box.name in names):
            area = 1e12 if box.difficult else 1  # COCO ignores a box outside its range of areas
            more = {"area": area, "iscrowd": 0, "id": len(labelled) + 1}
            labelled.append(record(picture, box.name, box.corners, **more))
        for corners, score, name in zip(found.boxes, found.confidences, found.names, strict=True):
            detected += [record(picture, name, corners, score=score)] * (name in names)
    truth = COCO()
    images = [{"id": picture} for picture in range(len(pictures))]
    truth.dataset = {
        "info": {},
        "images": images,
        "categories": [{"id": 1}],
        "annotations": labelled,
    }
    truth.createIndex()
    judge = COCOeval(truth, truth.loadRes(detected), "bbox")
    positives = sum(label["area"] == 1 for label in labelled)
    judge.params.iouThrs, judge.params.recThrs = [0.5], (np.arange(positives) + 0.5) / positives
    judge.evaluate()
    judge.accumulate()
    return 100 * judge.eval["precision"][0, :, 0, 0, -1].mean()


@pytest.mark.parametrize("seed", range(3))
def test_ap_equals_pycocotools(seed):
    rng = np.random.default_rng(seed)
    pictures = [random_picture(rng) for _ in range(40)]
    ours, by_class = our_ap(pictures), [coco_ap(pictures, [name]) for name in NAMES]
    assert 5 < min(by_class) < max(by_class) < 95
    assert [ours[f"ap_{name}"][0] for name in NAMES] == pytest.approx(by_class, abs=1e-6)
    assert ours["map"][0] == pytest.approx(np.mean(by_class), abs=1e-6)
    assert ours["pooled_ap"][0] == pytest.approx(coco_ap(pictures, NAMES), abs=1e-6)


def test_a_bootstrap_draw_equals_ap_on_the_drawn_pictures():
    rng = np.random.default_rng(5)
    pictures = [random_picture(rng) for _ in range(30)]
    drawn = [pictures[index] for index in np.random.default_rng(0).integers(30, size=30)]
    assert our_ap(pictures)["pooled_ap"][1] == pytest.approx(coco_ap(drawn, NAMES), abs=1e-6)


def test_any_number_of_detections_of_a_difficult_box_is_ignored():
    easy, hard = Box("car", (0, 0, 9, 9)), Box("car", (20, 0, 29, 9), difficult=True)
    corners = np.array([hard.corners, hard.corners, easy.corners], float)
    found = Detections(corners, np.array([0.9, 0.8, 0.7]), ("car",) * 3)
    assert our_ap([(found, [easy, hard])])["map"][0] == 100
    assert our_ap([(found, [easy])])["map"][0] == pytest.approx(100 / 3)


GUARDED = """
import os, sys
attempts = []

def refuse(event, arguments):
    installs = event in ("subprocess.Popen", "os.system") and "install" in str(arguments[:2])
    if installs or event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        attempts.append((event, str(arguments[:2])))
        raise OSError("refused by the test")

sys.addaudithook(refuse)
import numpy, PIL.Image, pytest, torch
from dehaze_nb.errors import DehazeError
from dehaze_nb.evaluation.detector import load_detector, untrained_detector

def state():
    seed = torch.get_rng_state().tolist()
    return dict(os.environ), torch.save, PIL.Image.open, torch.get_num_threads(), seed

before = state()
assert untrained_detector()(numpy.zeros((40, 50, 3), "uint8")).names
assert state() == before

from ultralytics.nn.tasks import DetectionModel
model = DetectionModel("yolo11n.yaml", verbose=False)
torch.save({"model": model, "train_args": {"imgsz": 64}}, "a.pt")
assert "input 64 px" in load_detector("a.pt").protocol

class Unpickled:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)

torch.save({"model": Unpickled()}, "b.pt")
for name in ("b.pt", "absent.pt", "folder/yolo11n.pt"):
    with pytest.raises(DehazeError):
        load_detector(name)
assert not attempts, attempts
"""


def test_ultralytics_stays_offline_installs_nothing_and_changes_nothing(tmp_path):
    (home := tmp_path / "home").mkdir()
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith(("YOLO", "PYTEST", "XDG"))
    }
    environment |= {"HOME": str(home), "YOLO_CONFIG_DIR": str(home / "yolo")}
    done = subprocess.run(
        [sys.executable, "-c", GUARDED],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert not list(home.rglob("settings.json"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.pt", "b.pt", "home"]
