"""What the pipeline asks of an engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from frcnn.model.boxes import GroupedNms, torchvision_nms
from frcnn.model.transform import ImInfo

Precision = Literal["fp32", "bf16", "fp16", "int8"]
Stage = Callable[..., Sequence[Tensor]]
"""Tensors in and out: float32, but for features, which may have 16 bits.

The outputs last until the same thread calls it again.
"""


class Regions(NamedTuple):
    """One image's R proposals and the box head's verdict on each, on the CPU."""

    boxes: Tensor
    """(R, 4), in input pixels."""
    objectness: Tensor
    logits: Tensor
    deltas: Tensor
    batch_size: int = 1


@dataclass(frozen=True)
class Engine:
    """Runs the two dense stages of a `Network`."""

    name: str
    device: torch.device
    precision: Precision
    trunk: Stage
    head: Stage
    nms: GroupedNms = torchvision_nms
    """For proposals."""
    fused: Callable[[Tensor, ImInfo], Regions | None] | None = None
    """Both stages and all between them, in one call. It may decline an image."""

    @property
    def workers(self) -> int:
        """How many threads keep it busy."""
        return 16 if self.fused else 2
