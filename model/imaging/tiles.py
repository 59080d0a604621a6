"""Overlapping tiles, for small objects in large images. Everything is in image pixels."""

import math

from frcnn.model.errors import OptionError
from frcnn.model.imaging.limits import MAX_TILES

OVERLAP = 0.25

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
