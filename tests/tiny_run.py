"""A small GAN run as a program, for the tests that kill it or share it between processes."""

import os
import signal
import sys
from pathlib import Path

import torch

from dehaze_nb.training import engine
from dehaze_nb.training.engine import Recipe, Schedule, train


class TinyGan(Recipe):
    def __init__(self, noise=0.0, fault=lambda step: 1.0):
        super().__init__()
        self.maker, self.discriminator = (
            torch.nn.Conv2d(3, 3, 3, padding=1),
            torch.nn.Conv2d(3, 1, 3),
        )
        self.noise, self.fault, self.steps = noise, fault, 0

    def optimizers(self, rate):
        return {
            "maker": torch.optim.Adam(self.maker.parameters(), rate),
            "discriminator": torch.optim.SGD(self.discriminator.parameters(), rate, momentum=0.5),
        }

    def updates(self, batch):
        self.steps += 1
        with torch.autocast("cpu", enabled=False):
            fake = self.maker(batch["hazy"] + self.noise * torch.randn_like(batch["hazy"]))
            fooled = (self.discriminator(fake) - 1).square().mean() * self.fault(self.steps)
        yield "maker", {"fooled": fooled}
        with torch.autocast("cpu", enabled=False):
            caught = self.discriminator(fake.detach()).square().mean()
        yield "discriminator", {"caught": caught}

    def preview(self, batch):
        return [batch["hazy"]]


def examples(rng):
    return {"hazy": torch.from_numpy(rng.random((3, 8, 8), dtype="float32"))}


def run(folder, seed=0, **options):
    torch.manual_seed(seed)
    recipe = TinyGan(**options)
    train(recipe, examples, Schedule(6, 4, 0.05), Path(folder), {})
    return torch.cat([parameter.detach().flatten() for parameter in recipe.parameters()])


if __name__ == "__main__":
    mode, folder = sys.argv[1:]
    if mode == "die":
        engine.SAVE_EVERY = 0
        run(folder, noise=0.1, fault=lambda step: step < 4 or os.kill(os.getpid(), signal.SIGKILL))
    else:
        rank = int(os.environ["RANK"])
        torch.save(run(folder, seed=rank), Path(folder, f"rank{rank}.pt"))
