"""What the pipeline asks of an engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from frcnn.model.imaging.transform import ImInfo, to_input
from frcnn.model.networks.network import Maps
from frcnn.model.ops.boxes import GroupedNms, torchvision_nms
from frcnn.model.pipeline.pooling import pool_regions
from frcnn.model.pipeline.proposals import propose
from frcnn.model.spec import Spec
from frcnn.model.stopwatch import Stopwatch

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
    spec: Spec
    nms: GroupedNms = torchvision_nms
    """For proposals."""
    fused: Callable[[Tensor, ImInfo], Regions | None] | None = None
    """Both stages and all between them, in one call. It may decline an image."""

    def classify(self, image: Image.Image, info: ImInfo, timed: Stopwatch) -> Regions:
        """Resize an RGB image, propose regions in it, and classify them."""
        with timed("resize"):
            pixels, regions = to_input(image, info, self.spec, self.device), None
        if self.fused:
            with timed("fused"):
                regions = self.fused(pixels, info)
        regions = regions or self._classify_regions(pixels, info, timed)
        timed.batch_size = regions.batch_size
        return regions

    def _classify_regions(self, pixels: Tensor, info: ImInfo, timed: Stopwatch) -> Regions:
        spec, engine = self.spec, self
        with timed("trunk"):
            maps = Maps.of(engine.trunk(pixels), spec.architecture)
        with timed("proposals"):
            boxes, objectness = propose(maps, info, spec, engine.nms)
        logits = deltas = objectness  # With no proposals, all are empty.
        if len(boxes):
            with timed("pooling"):
                pooled = pool_regions(maps, boxes, spec)
            with timed("head"):
                logits, deltas = engine.head(*pooled)
        return Regions(boxes.cpu(), objectness.cpu(), logits.cpu(), deltas.cpu())

    @property
    def workers(self) -> int:
        """How many threads keep it busy."""
        return 16 if self.fused else 2
