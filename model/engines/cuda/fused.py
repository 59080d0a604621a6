"""The GPU's fast path: from pixels to classified regions in one pass of fixed shapes.

Only images of one padded size share a batch, so none is padded for another's sake.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from frcnn.model.engines.base import Engine, Regions, Stage
from frcnn.model.engines.cuda.batching import Batcher
from frcnn.model.engines.cuda.graphs import Graphs
from frcnn.model.imaging.transform import ImInfo
from frcnn.model.networks.network import Maps
from frcnn.model.ops.devices import upload
from frcnn.model.pipeline.pooling import pool_regions
from frcnn.model.pipeline.proposals import Frame, propose_padded
from frcnn.model.spec import Spec

MAX_BATCH = 8


def fixed_pass(engine: Engine, spec: Spec, pixels: Tensor, im_info: Tensor) -> list[Tensor]:
    """(B, 3, M', N') pixels and (B, 3) rows of `M, N, scale`, with no wait for the device.

    Gives the tensors of `Regions` and the flags of `propose_padded`, each with B in front.
    """
    outputs, proposals, pooled = engine.trunk(pixels), [], []
    for image, row in enumerate(im_info):
        maps = Maps.of(outputs, spec.architecture, image)
        frame = Frame(row[:2], row[2], (pixels.shape[2], pixels.shape[3]))
        proposals.append(propose_padded(maps, frame, spec))
        pooled.append(pool_regions(maps, proposals[-1][0], spec, masked=True))
    boxes, scores, settled = map(torch.stack, zip(*proposals, strict=True))
    predictions = engine.head(*map(torch.cat, zip(*pooled, strict=True)))
    return [boxes, scores, *(torch.unflatten(x, 0, scores.shape) for x in predictions), settled]


class Fused:
    """`fixed_pass` behind a batcher. On a GPU it is replayed from graphs."""

    def __init__(self, engine: Engine, spec: Spec):
        self._device = engine.device
        self._pass: Stage = partial(fixed_pass, engine, spec)
        if self._device.type == "cuda":
            with torch.cuda.device(self._device):
                self._pass = Graphs(self._pass)
        self._batcher = Batcher(self.run, MAX_BATCH)

    def __call__(self, pixels: Tensor, info: ImInfo) -> Regions | None:
        return self._batcher(info.padded_size, (pixels, info))

    def run(self, batch: Sequence[tuple[Tensor, ImInfo]]) -> list[Regions | None]:
        """None for an image whose NMS needs more rounds than the pass has."""
        pixels = torch.cat([pixels for pixels, _ in batch])
        im_info = torch.tensor([(*info.input_size, info.scale) for _, info in batch])
        with torch.cuda.device_of(pixels):
            outputs = self._pass(pixels, upload(im_info, self._device))
            copies = [x.to("cpu", non_blocking=True) for x in outputs]
            if pixels.is_cuda:
                torch.cuda.current_stream().synchronize()
        return [
            Regions(boxes[real], scores[real], logits[real], deltas[real], len(batch))
            if settled
            else None
            for boxes, scores, logits, deltas, settled in zip(*copies, strict=True)
            for real in [scores >= 0]
        ]
