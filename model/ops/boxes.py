"""Box arithmetic, in whichever frame the boxes are given.

`inclusive` selects Caffe's convention, in which a box from 0 to 15 is 16 wide.
"""

import math

import torch
from torch import Tensor

from frcnn.model.ops.devices import constant
from frcnn.model.spec import DeltaWeights

MAX_LOG_GROWTH = math.log(1000 / 16)


def sizes(boxes: Tensor, inclusive: bool = False) -> Tensor:
    """(…, 4) boxes to (…, 2) widths and heights."""
    return boxes[..., 2:] - boxes[..., :2] + inclusive


def encode(boxes: Tensor, anchors: Tensor, weights: DeltaWeights) -> Tensor:
    """The (R, 4) offsets `tx, ty, tw, th` that move each anchor onto its box."""
    box_size, anchor_size = sizes(boxes), sizes(anchors)
    shift = (boxes[:, :2] + box_size / 2 - anchors[:, :2] - anchor_size / 2) / anchor_size
    return torch.cat([shift, (box_size / anchor_size).log()], 1) * boxes.new_tensor(weights)


def decode(
    deltas: Tensor, anchors: Tensor, weights: DeltaWeights, inclusive: bool = False
) -> Tensor:
    """Move (…, 4) anchors by (…, 4) offsets."""
    deltas = deltas / constant(weights, deltas.device)
    size = sizes(anchors, inclusive)
    centre = anchors[..., :2] + size / 2 + deltas[..., :2] * size
    half = deltas[..., 2:].clamp(max=MAX_LOG_GROWTH).exp() * size / 2
    return torch.cat([centre - half, centre + half], -1)


def compose(first: Tensor, second: Tensor, weights: DeltaWeights) -> Tensor:
    """The (…, 4) offsets that move a box as `first` and then `second` do."""
    growth = (first / constant(weights, first.device))[..., 2:].clamp(max=MAX_LOG_GROWTH).exp()
    return first + torch.cat([second[..., :2] * growth, second[..., 2:]], -1)


def clip(boxes: Tensor, size: tuple[int, int] | Tensor, inclusive: bool = False) -> Tensor:
    """Cut (…, 4) boxes at the edges of a (height, width) frame, or of (…, 2) such frames."""
    corner = torch.as_tensor(size, device=boxes.device).flip(-1) - int(inclusive)
    return boxes.clamp(min=0).minimum(torch.cat([corner, corner], -1))
