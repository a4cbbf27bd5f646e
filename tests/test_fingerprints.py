import importlib
import os
import subprocess
import sys

import pytest
import torch

from dehaze_nb.fingerprints import code_fingerprint

FILES = {
    "lab_net.py": """
import functools
import torch
from torch.nn.functional import relu as bend
import lab_blocks

SHIFTS = {"red": 0.25}

@functools.cache
def width():
    return 4

class Net(lab_blocks.Base):
    @torch.no_grad()
    def forward(self, images):
        from lab_late import finish
        return finish(bend(lab_blocks.mix(images)) * width() + SHIFTS["red"]) * self.gain
""",
    "lab_blocks.py": """
import torch

def mix(images):
    return [part * 7 for part in images if part not in {"a", "b", "c"}]

def unused():
    return 11

class Base(torch.nn.Module):
    @property
    def gain(self):
        return 1.5
""",
    "lab_late.py": "def finish(images):\n    return images + 9\n",
}


@pytest.fixture
def name_after(tmp_path, monkeypatch):
    def name(old="", new=""):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        assert any(old in text for text in FILES.values())
        for file, text in FILES.items():
            (folder / file).write_text(text.replace(old, new))
        monkeypatch.syspath_prepend(folder)
        try:
            return code_fingerprint(importlib.import_module("lab_net").Net)
        finally:
            for file in FILES:
                sys.modules.pop(file.removesuffix(".py"), None)

    return name


@pytest.mark.parametrize(
    "edit",
    [
        ("0.25", "0.5"),
        ("return 4", "return 8"),
        ("relu as", "silu as"),
        ("* 7", "* 6"),
        ("1.5", "2.5"),
        ("+ 9", "- 9"),
        ("* self", "/ self"),
    ],
)
def test_an_edit_to_anything_that_is_used_counts(name_after, edit):
    assert name_after(*edit) != name_after()


@pytest.mark.parametrize(
    "edit",
    [
        ("return 11", "return 12"),
        ("def width():", '# %% ../nbs/x.ipynb #1a2b\ndef width():\n    """Channels."""\n'),
        ("Module):", 'Module):\n    """The base."""\n'),
    ],
)
def test_remarks_places_and_unused_code_do_not_count(name_after, edit):
    assert name_after(*edit) == name_after()


def test_the_state_of_a_module_counts_on_request():
    first, second = torch.nn.Conv2d(3, 3, 1), torch.nn.Conv2d(3, 3, 1)
    assert code_fingerprint(first, state=True) != code_fingerprint(second, state=True)
    second.load_state_dict(first.state_dict())
    assert code_fingerprint(first, state=True) == code_fingerprint(second, state=True)
    second.padding = (1, 1)
    assert code_fingerprint(first, state=True) != code_fingerprint(second, state=True)


def test_every_process_gives_the_same_name():
    program = (
        "from dehaze_nb.fingerprints import code_fingerprint as name;"
        "from dehaze_nb.pictures import read_rgb; print(name(read_rgb))"
    )
    from dehaze_nb.pictures import read_rgb

    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.strip() == code_fingerprint(read_rgb)
