"""Overlapping tiles, for small objects in large images. Everything is in image pixels."""

import math

import torch
from torch import Tensor

from frcnn.model.errors import OptionError
from frcnn.model.imaging.limits import MAX_TILES

OVERLAP = 0.25
SEAM = 0.01
"""How near a tile's edge a box must come to count as cut by it, as a share of the tile."""

Window = tuple[int, int, int, int]


def plan_tiles(height: int, width: int, side: int, max_tiles: int = MAX_TILES) -> list[Window]:
    """Evenly spread windows that cover the image. None if one tile would hold all of it."""

    def starts(length: int) -> list[int]:
        steps = math.ceil(max(0, length - side) / (side * (1 - OVERLAP)))
        return [step * (length - side) // max(steps, 1) for step in range(steps + 1)]

    tops, lefts = starts(height), starts(width)
    if (count := len(tops) * len(lefts)) > max_tiles:
        raise OptionError(
            f"tile={side} cuts this image into {count} tiles, over the limit of {max_tiles}"
        )
    windows = [(x, y, min(x + side, width), min(y + side, height)) for y in tops for x in lefts]
    return windows if count > 1 else []


def place(tile_boxes: Tensor, window: Window, height: int, width: int) -> tuple[Tensor, Tensor]:
    """A tile's (D, 4) boxes in the whole image, and which of them no seam cuts.

    A cut object is seen whole by a neighbouring tile or, if it is large, in the whole image.
    """
    edges = tile_boxes.new_tensor(window)
    boxes = tile_boxes + edges[:2].repeat(2)
    is_seam = edges != edges.new_tensor([0, 0, width, height])
    touches = (boxes - edges).abs() < SEAM * (edges[2:] - edges[:2]).max()
    return boxes, torch.logical_not((touches & is_seam).any(1))
