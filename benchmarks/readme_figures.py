"""Draw the README's two pictures. Run from the repository root, after the `cpu` reproduction."""

import csv
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from dehaze_nb import dehaze
from dehaze_nb.samples import sample

IMAGES = Path("docs/images")


def read_rows(path: str) -> list[dict[str, str]]:
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def before_and_after() -> None:
    photo = sample("aerial_town")
    gap = np.full((len(photo), 8, 3), 255, np.uint8)
    Image.fromarray(np.hstack([photo, gap, dehaze(photo)])).save(
        IMAGES / "before_after.jpg", quality=88
    )


def quality_against_time() -> None:
    timed = [row for row in read_rows("docs/benchmark.csv") if row["height"] == "1080"]
    times = {row["label"]: float(row["milliseconds"]) for row in timed}
    times["CLAHE"] = float(timed[0]["baseline_milliseconds"])
    scores = {row["Method"]: row for row in read_rows("paper_figures/dual_teacher/table1.csv")}
    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for label, time in times.items():
        fade, light = (float(scores[label][key]) for key in ("FADE", "Brightness"))
        axes.plot(time, fade, "o", color="C3" if label == "Fast" else "C0")
        text = f"{label}\nkeeps {light:.0%} of the light"
        axes.annotate(text, (time, fade), (6, -3), textcoords="offset points", fontsize=8)
    axes.set(xscale="log", xlim=(8, 12000), ylim=(0.8, 3))
    axes.set_xlabel("ms for 1920 x 1080 on two CPU cores")
    axes.set_ylabel(f"FADE on real road fog (input {float(scores['Input']['FADE']):.1f})")
    axes.set_title("Lower and further left is better", fontsize=10)
    figure.savefig(IMAGES / "quality_time.png", dpi=120)


if __name__ == "__main__":
    before_and_after()
    quality_against_time()
