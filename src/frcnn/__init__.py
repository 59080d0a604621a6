"""Faster R-CNN, served. In Python: `frcnn.load(model).detect(image)`.

Each name is imported when it is first used, so that `frcnn --help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from frcnn.model.errors import FrcnnError, ImageError, ModelError, OptionError

if TYPE_CHECKING:
    from frcnn.model.detector import Detector
    from frcnn.model.imaging.limits import Limits
    from frcnn.model.results import Result
    from frcnn.weights.api import load, save

__version__ = "0.1.0"
__all__ = [
    "Detector",
    "FrcnnError",
    "ImageError",
    "Limits",
    "ModelError",
    "OptionError",
    "Result",
    "load",
    "save",
]

_HOMES = {
    "Detector": "frcnn.model.detector",
    "Limits": "frcnn.model.imaging.limits",
    "Result": "frcnn.model.results",
    "load": "frcnn.weights.api",
    "save": "frcnn.weights.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
