"""Taking a foreign checkpoint's tensors apart, layer by layer, with none overlooked."""

import re
from collections.abc import Mapping
from itertools import count, takewhile

import torch
from torch import Tensor

from frcnn.model.errors import ModelError

Layer = dict[str, Tensor]
"""A `weight` and a `bias`."""


DEFAULT_EPSILON = 1e-5


class Source:
    """The tensors of a checkpoint that have not been taken yet."""

    def __init__(self, tensors: Mapping[str, Tensor], epsilon: float | None = None):
        self.tensors = {k: v for k, v in tensors.items() if not k.endswith("num_batches_tracked")}
        self.epsilon = epsilon
        """A user's word on every batch norm."""
        self.epsilons: dict[str, float] = {}
        """Those of particular batch norms, from their module or else from their constructor."""

    def __contains__(self, layer: str) -> bool:
        return f"{layer}.weight" in self.tensors

    def has_any(self, module: str) -> bool:
        """Tell whether any tensor lies inside a module."""
        return any(name.startswith(f"{module}.") for name in self.tensors)

    def shape(self, layer: str) -> torch.Size:
        """Of a layer's weight."""
        return self._get(f"{layer}.weight").shape

    def series(self, pattern: str, start: int = 0, step: int = 1) -> list[str]:
        """The layers `pattern.format(start)`, `pattern.format(start + 1)`, … while they exist."""
        return list(takewhile(self.__contains__, map(pattern.format, count(start, step))))

    def take(self, layer: str, norm: str | None = None) -> Layer:
        """A layer in float32, with the batch norm named `norm` folded in if the file has it."""
        weight = self.pop(f"{layer}.weight")
        has_bias = f"{layer}.bias" in self.tensors
        bias = self.pop(f"{layer}.bias") if has_bias else weight.new_zeros(len(weight))
        if norm and norm in self:
            gain, shift = self.take_batch_norm(norm)
            weight, bias = weight * gain.view(-1, 1, 1, 1), bias * gain + shift
        return {"weight": weight, "bias": bias}

    def take_batch_norm(self, norm: str) -> tuple[Tensor, Tensor]:
        """Give the gain and the shift that a batch norm comes to."""
        if norm in self and f"{norm}.running_mean" not in self.tensors:
            raise ModelError(f"{norm} is not a batch norm, the only kind that is supported there")
        epsilon = self.epsilons.get(norm, DEFAULT_EPSILON) if self.epsilon is None else self.epsilon
        mean, variance = self.pop(f"{norm}.running_mean"), self.pop(f"{norm}.running_var")
        gain = self.pop(f"{norm}.weight") * (variance + epsilon).rsqrt()
        return gain, self.pop(f"{norm}.bias") - mean * gain

    def rename(self, rules: Mapping[str, str]) -> None:
        """Apply regular expressions and their replacements to every name, in order."""
        for pattern, replacement in rules.items():
            self.tensors = {re.sub(pattern, replacement, k): v for k, v in self.tensors.items()}

    def drop(self, pattern: str) -> bool:
        """Leave out the tensors whose names start with a regular expression. Were there any?"""
        names = [name for name in self.tensors if re.match(pattern, name)]
        for name in names:
            del self.tensors[name]
        return bool(names)

    def finish(self, layers: Mapping[str, Layer]) -> dict[str, Tensor]:
        """The state dictionary of `layers`. A tensor left behind would mean wrong answers."""
        if self.tensors:
            examples = ", ".join(list(self.tensors)[:3])
            raise ModelError(f"it has layers that are not supported, such as {examples}")
        return {
            f"{name}.{part}": _row_major(tensor)
            for name, layer in layers.items()
            for part, tensor in layer.items()
        }

    def _get(self, name: str) -> Tensor:
        if name not in self.tensors:
            raise ModelError(f"the tensor {name} is missing")
        return self.tensors[name]

    def pop(self, name: str) -> Tensor:
        """Take one tensor, in float32."""
        tensor = self._get(name)
        del self.tensors[name]
        return tensor.detach().float()


def _row_major(tensor: Tensor) -> Tensor:
    """`contiguous` is not enough: it keeps the channels-last strides of a 1×1 kernel."""
    usual = torch.empty(tensor.shape, device="meta").stride()
    if tensor.stride() == usual:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)
