"""Run a few steps of one stage of the `paper` profile, and print what they cost.

    python scripts/rehearse_stages.py STAGE [--batch N] [--steps N]

Networks, batch, crop and precision are the real ones; pictures and VGG19 are random, so nothing is
downloaded or written. Each stage needs a process of its own, since a peak cannot be reset.
"""

import argparse
import time
from unittest.mock import patch

import torch
from torch.utils.flop_counter import FlopCounterMode
from torchvision.models import vgg19

from dehaze_nb.training import baselines, dad_recipes, engine, hardware
from dehaze_nb.training.dad_settings import DAD_PROFILES, DOMAIN_MIXES
from dehaze_nb.training.fusion_gan import FusionRecipe
from dehaze_nb.training.objective import ObjectiveRecipe
from dehaze_nb.training.profiles import PROFILES

PAPER, DAD = PROFILES["paper"], DAD_PROFILES["paper"]
SSID, ENID = baselines.SSID_PROFILES["paper"], baselines.ENID_PROFILES["paper"]


def translation():
    return dad_recipes.TranslationRecipe(DAD.translating, DAD.sampling.crop.size)


def supervised(settings):
    return ObjectiveRecipe(settings.architecture.build(), settings.objective)


dehazer = DAD.dehazing.architecture.build
STAGES = {  # name: (what holds its schedule, what holds its crop, its recipe)
    "fusion": (PAPER.fusion, PAPER.fusion, lambda: FusionRecipe(PAPER.fusion)),
    "student": (PAPER.student, PAPER.student, lambda: supervised(PAPER.student)),
    "dad_translation": (DAD.translating, DAD.sampling, translation),
    "dad_dehazer": (
        DAD.dehazing,
        DAD.sampling,
        lambda: dad_recipes.DehazingRecipe(
            dehazer(), DAD.dehazing, DOMAIN_MIXES["S2R+U"], translation()
        ),
    ),
    "dad_joint": (
        DAD.joining,
        DAD.sampling,
        lambda: dad_recipes.JointRecipe(DAD, translation(), dehazer(), dehazer()),
    ),
    "ssid": (SSID, SSID, lambda: baselines.SSIDRecipe(SSID.architecture.build(), SSID)),
    "enid_start": (ENID.start, ENID.start, lambda: supervised(ENID.start)),
    "enid": (ENID, ENID.start, lambda: baselines.ENIDRecipe(ENID.start.architecture.build(), ENID)),
}
PICTURES = "first second fused clear hazy photo synthetic real middle middle_clear"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=STAGES)
    parser.add_argument("--batch", type=int, help="default: the profile's")
    parser.add_argument("--steps", type=int, default=3, help="the first is counted, and not timed")
    arguments = parser.parse_args()
    scheduled, cropped, make_recipe = STAGES[arguments.stage]
    size, side = arguments.batch or scheduled.schedule.batch, cropped.crop.size
    accelerator = hardware.make_accelerator()
    with patch("torchvision.models.vgg19", lambda weights: vgg19()):
        recipe = make_recipe().to(accelerator.device, memory_format=torch.channels_last).train()
    optimizers = recipe.optimizers(scheduled.schedule.rate)

    def example(rng):
        pictures = dict(zip(PICTURES.split(), torch.rand(10, 3, side, side), strict=True))
        pictures |= {key: torch.rand(1, side, side) for key in ("depth", "real_depth")}
        flagged = isinstance(recipe, ObjectiveRecipe)
        return pictures | ({"real": torch.tensor(arguments.stage == "student")} if flagged else {})

    def step(batch):
        engine._step(recipe, optimizers, batch, scheduled.schedule.clip, accelerator)

    batch = next(hardware.load_batches(example, 0, range(1), size, True, 0))
    with FlopCounterMode(display=False) as counter:
        step(batch)
    began = time.perf_counter()
    for _ in range(arguments.steps - 1):
        step(batch)
    seconds = (time.perf_counter() - began) / max(1, arguments.steps - 1)
    moments = [t for o in optimizers.values() for s in o.state.values() for t in s.values()]
    saved = sum(tensor.nbytes for tensor in [*recipe.state_dict().values(), *moments])
    print(
        f"{arguments.stage}: batch {size}, crop {side}, {hardware.precision()} on "
        f"{accelerator.device}: {counter.get_total_flops() / size / 1e9:.0f} GFLOP an example, "
        f"{seconds:.2f} s a step, checkpoint {saved / 1e9:.2f} GB, peak {hardware.peak_memory()}"
    )


if __name__ == "__main__":
    main()
