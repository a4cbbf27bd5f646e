"""Run the `paper` profile at full width, for two steps of each training, with no download.

    python tests/rehearse_paper.py FOLDER [options of dehaze reproduce]

The data root gets miniature trees in RESIDE's layouts and a generated file for every checkpoint,
VGG19 included. This finds bugs and gives no result. It is too slow for CI.
"""

import os
import sys
from pathlib import Path

import torch
from torchvision.models import VGG19_Weights, vgg19

from dehaze_nb.cli import main
from dehaze_nb.data.miniature import write_miniature
from dehaze_nb.data.sets import open_set
from dehaze_nb.evaluation.detector import quiet_ultralytics
from dehaze_nb.networks.base import Architecture
from dehaze_nb.paper.plan import TRAINED, place
from dehaze_nb.pictures import write_rgb
from dehaze_nb.weights import save_weights


def write_checkpoints(root):
    for name in ("ridcp", "msbdn", "ffanet", "psd_ffanet", "d4", "dad", *TRAINED):
        architecture, path = Architecture(name), place(name, root)
        path.parent.mkdir(exist_ok=True)
        if name in TRAINED:
            save_weights(path, architecture.build(), architecture, {})
        else:
            torch.save(architecture.build().state_dict(), path)


def write_detector(path):
    """The smallest YOLO, untrained, in the place of YOLOv3."""
    with quiet_ultralytics() as ultralytics:
        model, coco = ultralytics.YOLO("yolo11n.yaml").model, "cfg/datasets/coco.yaml"
        model.names = ultralytics.utils.YAML.load(ultralytics.utils.ROOT / coco)["names"]
        torch.save({"model": model}, path)


def write_vgg(torch_home):
    state = vgg19().state_dict()
    unused = {k: torch.zeros(()).expand(v.shape) for k, v in state.items() if "classifier" in k}
    path = torch_home / "hub/checkpoints" / Path(VGG19_Weights.IMAGENET1K_V1.url).name
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(state | unused, path)


def write_results(root):
    """The inputs themselves, as one folder of results."""
    for name in ("rtts", "sots_indoor", "sots_outdoor", "hazerd"):
        for example in open_set(name, root).examples:
            write_rgb(place("epdn", root) / name / f"{example.path.stem}.png", example.read())


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    folder = Path(sys.argv[1]).resolve()
    root = folder / "generated_data"
    os.environ["TORCH_HOME"] = str(folder / "generated_vgg")
    if not place("epdn", root).exists():
        torch.manual_seed(0)
        write_miniature(root, count=2, size=(64, 96))
        write_checkpoints(root)
        write_detector(place("yolov3u", root))
        write_vgg(folder / "generated_vgg")
        write_results(root)
    options = ["--data-root", str(root), "-o", str(folder / "output"), *sys.argv[2:]]
    sys.exit(main(["reproduce", "--profile", "paper", "--rehearse", *options]))
