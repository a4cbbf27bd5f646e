"""Time `dcp` and FADE side by side with their peers, and show that the results agree.

    python benchmarks/peers.py [--repeats N] [--cpu-time]

The peers are a plain float64 OpenCV DCP, written below, and `pyfade.fade` from the `dev` extra.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import cv2
import numpy as np

from dehaze_nb.errors import require
from dehaze_nb.metrics import fade, psnr
from dehaze_nb.pictures.arrays import Image
from dehaze_nb.priors.dcp import dcp
from dehaze_nb.samples import sample


def plain_dcp(image: Image) -> Image:
    """DCP with the constants of `dcp`, at full size and in float64, sharing no code with it."""

    def dark_channel(picture: Image) -> Image:
        red, green, blue = cv2.split(picture)
        return cv2.erode(cv2.min(cv2.min(red, green), blue), np.ones((15, 15), np.uint8))

    def mean(plane: Image) -> Image:
        return cv2.blur(plane, (121, 121))

    photo = image / 255
    dark = dark_channel(photo).ravel()
    count = max(1, dark.size // 1000)
    haziest = photo.reshape(-1, 3)[np.argpartition(dark, -count)[-count:]]
    airlight = haziest[haziest.sum(1).argmax()]
    coarse = 1 - 0.95 * dark_channel(photo / airlight)

    guide = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) / 255
    guide_mean, coarse_mean = mean(guide), mean(coarse)
    covariance = mean(guide * coarse) - guide_mean * coarse_mean
    slope = covariance / (mean(guide * guide) - guide_mean**2 + 1e-3)
    transmission = mean(slope) * guide + mean(coarse_mean - slope * guide_mean)

    scene = (photo - airlight) / np.maximum(transmission, 0.1)[..., None] + airlight
    result: Image = (scene.clip(0, 1) * 255 + 0.5).astype(np.uint8)
    return result


def race(
    functions: list[Callable[[Image], object]],
    image: Image,
    repeats: int,
    clock: Callable[[], float],
) -> list[float]:
    """Each function's median milliseconds. They take turns, after one round to warm up."""
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(repeats + 1):
        for function, record in zip(functions, times, strict=True):
            start = clock()
            function(image)
            record.append(1000 * (clock() - start))
    return [statistics.median(record[1:]) for record in times]


def main() -> None:
    parser = argparse.ArgumentParser(description="Time dcp and FADE against their peers.")
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    pyfade = require("pyfade", "dev").fade
    large, small = (cv2.resize(sample("aerial_town"), size) for size in ((1920, 1080), (800, 600)))
    contests = [
        ("dcp, 1920 x 1080", dcp, plain_dcp, large, f"{psnr(dcp(large), plain_dcp(large)):.1f} dB"),
        ("FADE, 800 x 600", fade, pyfade, small, f"{abs(fade(small) - pyfade(small)):.0e} apart"),
    ]
    print("| | Ours, ms | Peer, ms | Speed-up | Agreement |\n|---|---|---|---|---|")
    for name, function, peer, image, agreement in contests:
        ours, theirs = race([function, peer], image, arguments.repeats, clock)
        print(f"| {name} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.1f} | {agreement} |")


if __name__ == "__main__":
    main()
