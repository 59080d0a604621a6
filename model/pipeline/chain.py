"""Faster R-CNN's four steps, chained: trunk, proposals, pooling and box head.

The chain is written here alone. The CPU, the GPU's fixed-shape pass, the start-up checks and
training differ only in the steps that they put into it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from frcnn.model.networks.maps import Maps, Strides
from frcnn.model.pipeline.pooling import pool_regions
from frcnn.model.pipeline.proposals import Frames, Proposed, propose
from frcnn.model.pipeline.second_look import look_again
from frcnn.model.spec import Spec
from frcnn.model.stopwatch import Stopwatch

Stage = Callable[..., Mapping[str, Tensor]]
"""A dense part of a network. It takes tensors as keywords, and gives tensors by name.

An engine may reuse the memory of the outputs when the same thread calls the stage again.
"""


class Regions(NamedTuple):
    """One image's R proposals and the box head's verdict on each, in float32 on the CPU."""

    boxes: Tensor
    """(R, 4), in input pixels."""
    objectness: Tensor
    logits: Tensor
    deltas: Tensor


class Trace(NamedTuple):
    """What the steps gave for a batch."""

    maps: Maps
    proposed: Proposed
    verdicts: Mapping[str, Tensor]
    """The head's outputs, each with B × R rows."""

    def columns(self) -> dict[str, Tensor]:
        """Give the fields of `Regions`, each with the batch in front, on the device."""
        boxes, objectness, _ = self.proposed
        columns = {"boxes": boxes, "objectness": objectness}
        for name in ("logits", "deltas"):
            columns[name] = torch.unflatten(self.verdicts[name].float(), 0, objectness.shape)
        return columns

    def predictions(self) -> list[Tensor]:
        """List the scores and offsets of the box head, and of the RPN on each map."""
        outputs = [self.verdicts["logits"], self.verdicts["deltas"]]
        for rpn in self.maps.rpn:
            outputs += [rpn.objectness, rpn.deltas]
        return outputs

    def finite(self) -> Tensor:
        """Flag the (B,) images for which no score or offset is NaN or infinite.

        A sum is finite only if all of its terms are, and it is much the cheapest test.
        """
        images = len(self.proposed.boxes)
        sums = [x.reshape(images, -1).sum(1, dtype=torch.float32) for x in self.predictions()]
        return torch.stack(sums).isfinite().all(0)


@dataclass(frozen=True)
class Chain:
    """The steps for one model. By default they take one image at a time."""

    spec: Spec
    strides: Strides
    trunk: Stage
    head: Stage
    propose: Callable[[Maps, Frames, Spec], Proposed] = propose
    pool: Callable[[Maps, Tensor, Spec], Mapping[str, Tensor]] = pool_regions
    one_look: bool = False
    """Leaves out any second look, as those who take gradients need."""

    def run(self, frames: Frames, timed: Stopwatch | None = None, **inputs: Tensor) -> Trace:
        """Run the steps on the trunk's `inputs`, which are usually (B, 3, M, N) `pixels`."""
        timed = timed or Stopwatch()
        with timed("trunk"):
            maps = Maps.of(self.trunk(**inputs), self.strides)
        with timed("proposals"):
            proposed = self.propose(maps, frames, self.spec)
        if not proposed.boxes.numel():
            nothing = proposed.boxes.flatten(0, 1)
            return Trace(maps, proposed, {"logits": nothing, "deltas": nothing})

        def judge(boxes: Tensor) -> Mapping[str, Tensor]:
            with timed("pooling"):
                pooled = self.pool(maps, boxes, self.spec)
            with timed("head"):
                return self.head(**pooled)

        verdicts = judge(proposed.boxes)
        if self.spec.proposals.second_look and not self.one_look:
            verdicts = look_again(verdicts, proposed, self.spec, judge)
        return Trace(maps, proposed, verdicts)
