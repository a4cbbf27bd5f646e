"""Weight files of version 0.1 still open, and give the results that they gave.

`released/` holds tiny networks with random weights that version 0.1 saved, and that version's
result of each for `input.png`.
"""

from pathlib import Path

import numpy as np
import pytest

from dehaze_nb import load
from dehaze_nb.pictures import read_rgb

RELEASED = Path(__file__).parent / "released"


@pytest.mark.parametrize("name", ["fast", "scatter", "restorer", "student", "dad_narrow"])
@pytest.mark.parametrize("named", [True, False])
def test_a_released_file_gives_what_it_gave(name, named):
    photo, then = (read_rgb(RELEASED / f"{stem}.png").astype(int) for stem in ("input", name))
    weights = RELEASED / f"{name}.safetensors"
    dehazer = load(name, weights) if named else load(weights)
    assert dehazer.name.startswith(name)
    assert np.abs(dehazer(photo.astype(np.uint8)) - then).max() <= 1
    assert np.abs(then - photo).mean() > 5
