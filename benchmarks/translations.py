"""How near DAD's translations come to real fog, on pictures that it was not trained on.

    python benchmarks/translations.py DATA_ROOT CACHE

CACHE is a run's `stages` folder, or the cache of `dehaze reproduce`. If it lacks the run of the
`shipped` profile, that is trained first.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from dehaze_nb.metrics import fade
from dehaze_nb.pictures import find_pictures
from dehaze_nb.pictures.arrays import Image, to_array, to_float
from dehaze_nb.training.dad import open_stages
from dehaze_nb.training.dad_settings import DAD_PROFILES, Domains
from dehaze_nb.training.examples import Crop

TRAINING = {  # in the order of scripts/train_shipped, which the cache's keys depend on
    "train_hazy": "weather bahat night",
    "train_clear": "landscapes inria bsds camvid sun_hays urban",
}
ROWS = {"synthetic": "Synthetic haze", "to_real": "Translated to real", "real": "Real fog"}
COLUMNS = ["FADE", "Mean level", "Chroma", "Detail, top third", "Detail, bottom third"]


def describe(image: Image) -> list[float]:
    """The values of `COLUMNS`; all but FADE are in 8-bit levels."""
    levels = 255 * to_float(image)
    top, _, bottom = np.array_split(np.abs(np.diff(levels.mean(2), axis=1)), 3)
    return [fade(image), levels.mean(), np.ptp(levels, axis=2).mean(), top.mean(), bottom.mean()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    arguments, settings = parser.parse_args(), DAD_PROFILES["shipped"]
    hazy, clear = (
        [path for name in names.split() for path in find_pictures(arguments.data / folder / name)]
        for folder, names in TRAINING.items()
    )
    new_clear, fog = (find_pictures(arguments.data / name) for name in ("test_clear", "test_fog"))
    translation = open_stages(settings, clear, hazy, arguments.cache).joint_networks().translation
    sampling = replace(settings.sampling, crop=Crop(256, cover=1), longest=512)
    unseen = Domains(sampling, new_clear, [], fog, {})
    found: dict[str, list[list[float]]] = {key: [] for key in ROWS}
    for seed in range(200):
        batch = {key: part[None] for key, part in unseen(np.random.default_rng(seed)).items()}
        with torch.no_grad():
            batch["to_real"] = translation.to_real(batch["synthetic"], batch["depth"])
        for key, rows in found.items():
            rows.append(describe(to_array(batch[key])))
    print(f"| Median of 200 | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
    for key, label in ROWS.items():
        print(f"| {label} | {' | '.join(f'{v:.2f}' for v in np.median(found[key], 0))} |")


if __name__ == "__main__":
    main()
