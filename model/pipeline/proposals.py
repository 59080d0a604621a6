"""The proposal layer: from the RPN's maps to the regions worth classifying."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from frcnn.model.imaging.transform import ImInfo
from frcnn.model.networks.maps import Maps, RpnMap
from frcnn.model.ops.anchors import anchors_at
from frcnn.model.ops.boxes import clip, decode, sizes
from frcnn.model.ops.devices import CPU, upload
from frcnn.model.ops.nms import GroupedNms, nms, nms_mask, torchvision_nms
from frcnn.model.spec import Spec

SPARE = -1.0
"""The objectness of a row that only fills a fixed shape."""


class Frames(NamedTuple):
    """What the layer needs of each image's `ImInfo`. A CUDA graph can vary only tensors."""

    im_info: Tensor
    """(B, 3) rows of M, N and the scale."""
    padded_size: tuple[int, int]

    @classmethod
    def of(cls, infos: Sequence[ImInfo], device: torch.device = CPU) -> Self:
        """Describe a batch of images that have one padded size."""
        rows = torch.tensor([(*info.input_size, info.scale) for info in infos], dtype=torch.float32)
        return cls(upload(rows, device), infos[0].padded_size)


class Proposed(NamedTuple):
    """The regions of a batch, best first."""

    boxes: Tensor
    """(B, R, 4), in input pixels."""
    objectness: Tensor
    """(B, R) probabilities, or `SPARE`."""
    unsettled: Tensor | None = None
    """(B,) flags for the images whose fixed-shape NMS needed more rounds than it has."""


class _Candidates(NamedTuple):
    """The best anchors of each of L levels, moved and clipped, best first."""

    boxes: Tensor
    """(B, L, R, 4)."""
    logits: Tensor
    """(B, L, R)."""
    usable: Tensor
    """(B, L, R) flags."""


def propose(
    maps: Maps, frames: Frames, spec: Spec, kernel: GroupedNms = torchvision_nms
) -> Proposed:
    """Propose regions for a batch of one image. How many there are depends on the image."""
    rules, candidates = spec.proposals, _candidates(maps, frames, spec)
    (usable,) = candidates.usable
    levels = usable.nonzero()[:, 0]
    boxes, logits = candidates.boxes[0, usable], candidates.logits[0, usable]
    inclusive = spec.inclusive_boxes
    kept = nms(boxes, logits, levels, rules.iou_threshold, rules.post_nms, inclusive, kernel)
    return Proposed(boxes[None, kept], logits[None, kept].sigmoid())


def propose_fixed(maps: Maps, frames: Frames, spec: Spec) -> Proposed:
    """Propose regions in shapes that do not depend on the data, so a GPU never waits for its host.

    An image with too few regions gets `SPARE` rows at the end.
    """
    rules = spec.proposals
    boxes, logits, usable = _candidates(maps, frames, spec)
    kept, settled = nms_mask(boxes, usable, rules.iou_threshold, spec.inclusive_boxes)
    logits = logits.masked_fill(~kept, -math.inf).flatten(1)
    best, rows = logits.topk(min(rules.post_nms, logits.shape[1]))
    return Proposed(
        boxes=boxes.flatten(1, 2).take_along_dim(rows[..., None], 1),
        objectness=best.sigmoid().masked_fill(best == -math.inf, SPARE),
        unsettled=~settled.all(1),
    )


def every_anchor(maps: Maps, frames: Frames, spec: Spec) -> tuple[Tensor, Tensor, Tensor]:
    """Give one image's (R, 4) anchors on all levels, with their logits and their offsets."""
    levels = []
    for level, rpn in enumerate(maps.rpn):
        everywhere = torch.arange(rpn.objectness.numel(), device=rpn.objectness.device)
        levels.append(level_anchors(everywhere, level, rpn, frames, spec))
    logits = torch.cat([rpn.objectness.flatten() for rpn in maps.rpn])
    deltas = torch.cat([rpn.deltas.reshape(-1, 4) for rpn in maps.rpn])
    return torch.cat(levels), logits, deltas


def level_anchors(indices: Tensor, level: int, rpn: RpnMap, frames: Frames, spec: Spec) -> Tensor:
    """Give the (…, 4) anchors at flat `indices` into one level's (H, W, A) map."""
    _, height, width, _ = rpn.objectness.shape
    return anchors_at(indices, spec.anchors, level, rpn.stride, (height, width), frames.padded_size)


def _candidates(maps: Maps, frames: Frames, spec: Spec) -> _Candidates:
    rules = spec.proposals
    count = min(rules.pre_nms, max(rpn.objectness.shape[1:].numel() for rpn in maps.rpn))
    all_logits, all_deltas, all_anchors = [], [], []
    for level, rpn in enumerate(maps.rpn):
        logits = rpn.objectness.flatten(1)
        deltas = rpn.deltas.reshape(len(logits), -1, 4)
        if rules.min_image_size:  # Small boxes go before the best are picked, so all are decoded.
            everywhere = torch.arange(logits.shape[1], device=logits.device)
            anchors = level_anchors(everywhere, level, rpn, frames, spec)
            _, sides = _moved(deltas, anchors, frames, spec)
            scales = frames.im_info[:, 2:]
            logits = logits.masked_fill(sides < rules.min_image_size * scales, -math.inf)
        if (shortfall := count - logits.shape[1]) > 0:
            logits = functional.pad(logits, (0, shortfall), value=-math.inf)
            deltas = functional.pad(deltas, (0, 0, 0, shortfall))
        best, indices = logits.topk(count)
        all_logits.append(best)
        all_deltas.append(deltas.gather(1, indices[..., None].expand(-1, -1, 4)))
        all_anchors.append(level_anchors(indices, level, rpn, frames, spec))

    logits = torch.stack(all_logits, 1)
    boxes, sides = _moved(torch.cat(all_deltas, 1), torch.cat(all_anchors, 1), frames, spec)
    large_enough = sides.view_as(logits) >= rules.min_input_size
    likely_enough = (logits > -math.inf) & (logits.sigmoid() >= rules.min_score)
    return _Candidates(boxes.view(*logits.shape, 4), logits, large_enough & likely_enough)


def _moved(deltas: Tensor, anchors: Tensor, frames: Frames, spec: Spec) -> tuple[Tensor, Tensor]:
    """Move anchors by (B, R, 4) offsets. Gives the clipped boxes and their (B, R) shorter sides."""
    inclusive = spec.inclusive_boxes
    boxes = decode(deltas, anchors, spec.proposals.delta_weights, inclusive)
    boxes = clip(boxes, frames.im_info[:, None, :2], inclusive)
    return boxes, sizes(boxes, inclusive).amin(2)
