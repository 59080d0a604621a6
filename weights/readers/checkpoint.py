"""Finding the tensors in a checkpoint, whatever a training script wrapped them in."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from frcnn.model.errors import ModelError
from frcnn.weights.readers.modules import Recorded, is_module, record
from frcnn.weights.readers.pickles import as_tensor

log = logging.getLogger(__name__)

USUAL_KEYS = ("model", "state_dict", "model_state_dict", "model_state", "net")
"""Where scripts keep the weights that they train. These are served before any others."""
LANDMARKS = ("roi_heads.box_predictor.cls_score.weight", "roi_head.bbox_head.fc_cls.weight")
"""The classifier's name in torchvision and Detectron2, and in MMDetection."""
DEEPEST = 4
"""How far down in nested dictionaries weights are looked for. A pickle may hold a cycle."""


@dataclass(frozen=True)
class Checkpoint:
    """One detector's tensors under their bare names, and all else that its file holds."""

    tensors: dict[str, Tensor]
    content: object
    module: Recorded | None = None
    """The detector itself, where it was given live or pickled whole."""

    def get(self, path: str) -> Any:
        """Give the value at a dotted path through dictionaries and pickled objects, or None."""
        value = self.content
        for key in path.split("."):
            if not isinstance(value, Mapping):
                return None
            value = value.get(key)
        return value


def unwrap(content: object, wanted: str | None = None) -> Checkpoint:
    """Find the detector. Of several, `wanted` names one, as "ema" may."""
    found = dict(_detectors(content, content, ()))
    if not found:
        raise ModelError(
            "it holds no Faster R-CNN from torchvision, Detectron2 or MMDetection. "
            "Other detectors, such as Cascade R-CNN, RetinaNet and YOLO, are not supported"
        )
    names = sorted(found, key=_preference)
    chosen = names[0] if wanted is None else _named(wanted, names)
    if others := [name for name in names if name != chosen]:
        log.warning(
            "The checkpoint has %d sets of weights. Serving %s; --weights picks %s instead",
            *(len(names), chosen, " or ".join(others)),
        )
    return found[chosen]


def _preference(name: str) -> tuple[int, bool]:
    key = name.partition(".")[0]
    place = USUAL_KEYS.index(key) if key in USUAL_KEYS else len(USUAL_KEYS)
    return place, "ema" in name.lower()


def _named(wanted: str, names: list[str]) -> str:
    """The whole name is taken, or any part of it that only one set has."""
    matches = [wanted] if wanted in names else [n for n in names if f".{wanted}." in f".{n}."]
    if len(matches) != 1:
        raise ModelError(f"--weights must be {' or '.join(names)}, not {wanted}")
    return matches[0]


def _detectors(
    value: object, content: object, keys: tuple[str, ...]
) -> Iterator[tuple[str, Checkpoint]]:
    """Yield each detector under a name made of the keys and the prefix that lead to it."""
    module = record(value) if is_module(value) else None
    if module:
        tensors = module.tensors()
    elif isinstance(value, Mapping) and len(keys) < DEEPEST:
        entries = ((str(key), as_tensor(entry)) for key, entry in value.items())
        tensors = {key.replace("_orig_mod.", ""): x for key, x in entries if x is not None}
        for key, entry in value.items():
            yield from _detectors(entry, content, (*keys, str(key)))
    else:
        return
    prefixes = [k.removesuffix(mark) for k in tensors for mark in LANDMARKS if k.endswith(mark)]
    for prefix in prefixes:
        inner = tuple(other for other in prefixes if len(other) > len(prefix))
        bare = {
            name.removeprefix(prefix): tensor
            for name, tensor in tensors.items()
            if name.startswith(prefix) and not name.startswith(inner)
        }
        path = prefix.rstrip(".")
        name = ".".join(filter(None, (*keys, path))) or "model"
        yield name, Checkpoint(bare, content, module.at(path) if module else None)
