"""A trained model: a spec with its weights."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from frcnn.model.spec import Spec

Ranges = Mapping[str, tuple[float, float]]
"""The least and greatest input of each layer that may run in int8, by its module name.

A ResNet's shortcut layers may also have a range for what they give, under `<name>:output`.
"""


@dataclass(frozen=True)
class Model:
    """What a loader returns and an engine is built from."""

    name: str
    spec: Spec
    tensors: Mapping[str, Tensor] = field(repr=False)
    ranges: Ranges = field(default_factory=dict, repr=False)
    """Empty unless the model has been calibrated for int8."""
    assumed: tuple[str, ...] = ()
    """The spec's fields that hold a family's default, because the file did not say."""

    def digest(self) -> str:
        """A hash of the tensors and their ranges."""
        digest = hashlib.sha256(repr(self.ranges).encode())
        for name, tensor in sorted(self.tensors.items()):
            digest.update(f"{name}{tensor.shape}{tensor.dtype}".encode())
            digest.update(tensor.flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()
