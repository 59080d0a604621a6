"""Taking a foreign checkpoint's tensors apart, layer by layer, with none overlooked."""

import re
from collections.abc import Mapping
from itertools import count, takewhile

import torch
from torch import Tensor

from frcnn.model.errors import ModelError

Layer = dict[str, Tensor]
"""A `weight` and a `bias`."""


class Source:
    """The tensors of a checkpoint that have not been taken yet."""

    def __init__(self, tensors: Mapping[str, Tensor], epsilon: float = 1e-5):
        self.tensors = {k: v for k, v in tensors.items() if not k.endswith("num_batches_tracked")}
        self.epsilon = epsilon

    def __contains__(self, layer: str) -> bool:
        return f"{layer}.weight" in self.tensors

    def shape(self, layer: str) -> torch.Size:
        """Of a layer's weight."""
        return self._get(f"{layer}.weight").shape

    def series(self, pattern: str, start: int = 0) -> list[str]:
        """The layers `pattern.format(start)`, `pattern.format(start + 1)`, … while they exist."""
        return list(takewhile(self.__contains__, map(pattern.format, count(start))))

    def take(self, layer: str, norm: str | None = None) -> Layer:
        """A layer in float32, with the batch norm named `norm` folded in if the file has it."""
        weight = self._pop(f"{layer}.weight")
        has_bias = f"{layer}.bias" in self.tensors
        bias = self._pop(f"{layer}.bias") if has_bias else weight.new_zeros(len(weight))
        if norm and norm in self:
            if f"{norm}.running_mean" not in self.tensors:
                raise ModelError(f"{norm} is not a batch norm, the only kind that is supported")
            mean, variance = self._pop(f"{norm}.running_mean"), self._pop(f"{norm}.running_var")
            gain = self._pop(f"{norm}.weight") * (variance + self.epsilon).rsqrt()
            weight = weight * gain.view(-1, 1, 1, 1)
            bias = (bias - mean) * gain + self._pop(f"{norm}.bias")
        return {"weight": weight, "bias": bias}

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
            f"{name}.{part}": tensor.contiguous()
            for name, layer in layers.items()
            for part, tensor in layer.items()
        }

    def _get(self, name: str) -> Tensor:
        if name not in self.tensors:
            raise ModelError(f"the tensor {name} is missing")
        return self.tensors[name]

    def _pop(self, name: str) -> Tensor:
        tensor = self._get(name)
        del self.tensors[name]
        return tensor.detach().float()
