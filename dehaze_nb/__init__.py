"""Dehaze real photos and video. Start with `dehaze(image)` or `load(name)`."""

__version__ = "0.2.0"

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .inference.batch import dehaze_files as dehaze_files
    from .side_by_side import slider as slider
    from .inference.frames import dehaze_frames as dehaze_frames
    from .inference.methods import dehaze as dehaze
    from .inference.methods import load as load
    from .inference.methods import register as register
    from .inference.video import dehaze_video as dehaze_video
    from .side_by_side import compare as compare

# Names load on first use, so that `dehaze --help` does not wait for torch.
_HOMES = {
    "dehaze": "inference.methods",
    "load": "inference.methods",
    "register": "inference.methods",
    "dehaze_frames": "inference.frames",
    "dehaze_video": "inference.video",
    "dehaze_files": "inference.batch",
    "compare": "side_by_side",
    "slider": "side_by_side",
    "DehazeError": "errors",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name.isidentifier() and find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
