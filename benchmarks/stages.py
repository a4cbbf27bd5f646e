"""Score each stage of the shipped dual-teacher run: python benchmarks/stages.py DATA_ROOT RUN

RUN is the folder of scripts/train_shipped. Stages that it lacks are trained first.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from dehaze_nb import load
from dehaze_nb.metrics import unpaired_scores
from dehaze_nb.pictures import find_pictures, read_rgb
from dehaze_nb.training.distillation import make_targets
from dehaze_nb.training.profiles import PROFILES

if __name__ == "__main__":
    data, run = map(Path, sys.argv[1:])
    profile, student = PROFILES["shipped"], load("student")
    hazy, clear = find_pictures(data / "train_hazy"), find_pictures(data / "train_clear")
    first, second = map(load, profile.teachers)
    targets = make_targets(hazy, clear, (first, second), profile, run / "stages")
    targets = replace(targets, profile=replace(profile, longest=None))
    for name, step in ("test_fog/JPEGImages", 6), ("test_look/hazy", 1):
        scores: dict[str, list[dict[str, float]]] = {}
        for path in find_pictures(data / name)[::step]:
            photo = read_rgb(path)
            for stage, image in (targets.stages(path) | {"student": student(photo)}).items():
                scores.setdefault(stage, []).append(unpaired_scores(photo, image))
        for stage, rows in scores.items():
            means = (f"{key} {np.mean([row[key] for row in rows]):.2f}" for key in rows[0])
            print(name, stage, *means)
