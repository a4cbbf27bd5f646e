"""Draw the README's two pictures. Run from the repository root, after the `cpu` reproduction."""

import csv
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from dehaze_nb import dehaze
from dehaze_nb.samples import sample

IMAGES = Path("docs/images")


def read_rows(path: str) -> list[dict[str, str]]:
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def before_and_after() -> None:
    rows = []
    for name in "aerial_town", "wooded_ridge":
        photo = np.asarray(ImageOps.fit(Image.fromarray(sample(name)), (640, 360)))
        pair = photo, dehaze(photo)
        rows.append(
            np.hstack([np.pad(p, [(3, 3), (3, 3), (0, 0)], constant_values=255) for p in pair])
        )
    Image.fromarray(np.vstack(rows)).save(IMAGES / "before_after.jpg", quality=88)


def quality_against_time() -> None:
    rows = read_rows("docs/benchmark.csv")
    timed = [row for row in rows if (row["case"], row["height"]) == ("array", "1080")]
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
    axes.set(xscale="log", xlim=(10, 220), ylim=(0.8, 3))
    axes.set_xlabel("ms for 1920 x 1080 on two CPU cores")
    axes.set_ylabel(f"FADE on real road fog (input {float(scores['Input']['FADE']):.1f})")
    axes.set_title("Lower and further left is better", fontsize=10)
    figure.savefig(IMAGES / "quality_time.png", dpi=120)


if __name__ == "__main__":
    before_and_after()
    quality_against_time()
