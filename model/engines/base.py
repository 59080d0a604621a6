"""What the pipeline asks of an engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

CPU = torch.device("cpu")

Precision = Literal["fp32", "bf16", "fp16", "int8"]
Stage = Callable[..., Sequence[Tensor]]
"""Tensors in, float32 tensors out. The outputs last until the same thread calls it again."""


@dataclass(frozen=True)
class Engine:
    """Runs the two dense stages of a `Network`, and nothing else."""

    name: str
    device: torch.device
    precision: Precision
    trunk: Stage
    head: Stage
