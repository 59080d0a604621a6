"""Finding the tensors in a checkpoint, whatever a training script wrapped them in."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from frcnn.model.errors import ModelError
from frcnn.weights.readers.pickles import as_tensor

WRAPPERS = ("model", "state_dict", "model_state_dict", "model_state", "net")
LANDMARK = "roi_heads.box_predictor.cls_score.weight"
"""Both torchvision and Detectron2 give the classifier this name."""


@dataclass(frozen=True)
class Checkpoint:
    """A file's tensors under their bare names, and all else that it holds."""

    tensors: dict[str, Tensor]
    content: Mapping[str, Any]

    def get(self, path: str) -> Any:
        """The value at a dotted path through dictionaries, objects and modules, or None."""
        value: Any = self.content
        for key in path.split("."):
            if not isinstance(value, Mapping):
                return None
            value = value.get(key, value.get("_modules", {}).get(key))
        return value


def unwrap(content: object) -> Checkpoint:
    """Find the detector's state dictionary, and strip the prefix that wrappers gave its keys."""
    if isinstance(content, Mapping):
        for candidate in (content, *(content.get(key) for key in WRAPPERS)):
            tensors = dict(_tensors_of(candidate))
            prefixes = [name.removesuffix(LANDMARK) for name in tensors if name.endswith(LANDMARK)]
            if len(prefixes) > 1:
                raise ModelError(f"it holds several detectors, under {' and '.join(prefixes)}")
            if prefixes:
                bare = {
                    name.removeprefix(prefixes[0]).replace("_orig_mod.", ""): tensor
                    for name, tensor in tensors.items()
                    if name.startswith(prefixes[0])
                }
                return Checkpoint(bare, {"model": content} if "_modules" in content else content)
    raise ModelError("it holds no Faster R-CNN from torchvision or Detectron2")


def _tensors_of(value: object, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """The entries of a state dictionary, or of a whole pickled module."""
    if not isinstance(value, Mapping):
        return
    for name, module in value.get("_modules", {}).items():
        yield from _tensors_of(module, f"{prefix}{name}.")
    for entries in (value["_parameters"], value["_buffers"]) if "_modules" in value else (value,):
        for name, entry in entries.items():
            if (tensor := as_tensor(entry)) is not None:
                yield f"{prefix}{name}", tensor
