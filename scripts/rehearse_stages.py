"""Print what a step of each stage of the `paper` profile costs.

    python scripts/rehearse_stages.py                  # count all stages, on any machine
    python scripts/rehearse_stages.py STAGE --steps 3  # run one, on the best device

Networks, batch and crop are the real ones; pictures and VGG19 are random, so nothing is downloaded
or written. Counting runs a step on tensors without data, in float32, and adds up those that are
alive at once. It leaves out the workspace of the convolutions.
"""

import argparse
import time
import weakref
from unittest.mock import patch

import torch
import torch.fx.experimental._config
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry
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


class Tally(TorchDispatchMode):
    """The work done and the peak size of the tensors made. Flags have no data, and are true."""

    def __init__(self):
        super().__init__()
        self.sizes, self.peak, self.work = {}, 0, 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function is torch.ops.aten._local_scalar_dense.default and arguments[0].is_meta:
            return 1.0 if arguments[0].is_floating_point() else 1
        result = function(*arguments, **options or {})
        if formula := flop_registry.get(function.overloadpacket):
            self.work += formula(*arguments, **options or {}, out_val=result)
        for tensor in result if isinstance(result, tuple | list) else [result]:
            if (
                torch.is_tensor(tensor)
                and id(storage := tensor.untyped_storage()) not in self.sizes
            ):
                self.sizes[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.sizes.pop, id(storage))
        self.peak = max(self.peak, sum(self.sizes.values()))
        return result


def prepare(stage, size, device):
    """A stage's recipe, its optimisers and a batch."""
    scheduled, cropped, make_recipe = STAGES[stage]
    size, side = size or scheduled.schedule.batch, cropped.crop.size
    with torch.device(device), patch("torchvision.models.vgg19", lambda weights: vgg19()):
        recipe = make_recipe().to(memory_format=torch.channels_last).train()
        batch = {key: torch.rand(size, 3, side, side) for key in PICTURES.split()}
        batch |= {key: torch.rand(size, 1, side, side) for key in ("depth", "real_depth")}
        if isinstance(recipe, ObjectiveRecipe):
            batch["real"] = torch.ones(size, dtype=torch.bool)
    print(f"{stage}, batch {size}, crop {side}:", end=" ", flush=True)
    return recipe, recipe.optimizers(scheduled.schedule.rate), batch


def count(stage, size):
    torch.fx.experimental._config.meta_nonzero_assume_all_nonzero = True
    with Tally() as live:
        recipe, optimizers, batch = prepare(stage, size, "meta")
        live.peak = 0
        trained = {
            k: [p for g in o.param_groups for p in g["params"]] for k, o in optimizers.items()
        }
        for name, terms in recipe.updates(batch):
            sum(terms.values()).backward(inputs=[p for p in trained[name] if p.requires_grad])
    moments = 2 * sum(p.nbytes for group in trained.values() for p in group)
    saved = moments + sum(tensor.nbytes for tensor in recipe.state_dict().values())
    print(
        f"{live.work / len(batch['clear']) / 1e9:.0f} GFLOP an example, "
        f"peak {(live.peak + moments) / 1e9:.1f} GB, checkpoint {saved / 1e9:.2f} GB"
    )


def run(stage, size, steps):
    accelerator = hardware.make_accelerator()
    recipe, optimizers, batch = prepare(stage, size, accelerator.device)
    for _ in range(steps):
        began = time.perf_counter()
        engine._step(recipe, optimizers, batch, STAGES[stage][0].schedule.clip, accelerator)
    seconds, where = time.perf_counter() - began, f"{hardware.precision()} on {accelerator.device}"
    print(f"{where}, last step {seconds:.2f} s, peak {hardware.peak_memory()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", nargs="?", choices=STAGES)
    parser.add_argument("--batch", type=int, help="default: the profile's")
    parser.add_argument("--steps", type=int, help="run this many steps of STAGE")
    given = parser.parse_args()
    if given.steps and not given.stage:
        parser.error("--steps needs a STAGE, since a process has only one peak")
    for stage in [given.stage] if given.stage else STAGES:
        run(stage, given.batch, given.steps) if given.steps else count(stage, given.batch)
