"""Which boxes to believe, of those found in a whole image and in its tiles.

Each view is trusted at its own scale. A tile sees small objects well, but takes the part of a
large one for an object. The whole image sees large objects, and guesses at tiny ones.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import box_area, box_iou

from frcnn.model.imaging.seams import across_seams
from frcnn.model.imaging.views import SAME_IOU, View, is_clear, visible_in

SURE = 0.5
"""Only a box that scores above this can show another to be a fragment."""
CLEAR = 0.05
"""How far inside a tile a box must be for the tile to have had a clear view of it."""
INSIDE = 0.6
"""A box is inside another that covers this share of it."""
ALL_VISIBLE = 0.95
"""A tile that holds less than this share of an object has cut it."""
SMALL_SHARE = 0.02
"""A box with less than this share of the area around it is an object of its own, not a part."""
TINY_SIDE = 32
"""In the network's pixels. Below this size, the whole image's boxes are guesses."""
PLAIN_SIDE = 64
"""Above this, the whole image would show an object that stands in front of another."""
WELL_SEEN_SIDE = 128
"""Above this, the whole image would show any object, and better than joined pieces do."""


def believe(whole: View, tiles: Sequence[View], scale: float) -> list[View]:
    """Each view without its doubtful boxes. `scale` is the whole image's, into the network.

    A tile is compared only with the whole image and with the tiles that it overlaps.
    """
    joined = [
        view.take(_sides(view.boxes) * scale < WELL_SEEN_SIDE)
        for view in across_seams(tiles, whole.window)
    ]
    tiles = [*tiles, *(view for view in joined if len(view.boxes))]
    uncut = [tile.take(is_clear(tile.boxes, tile.window, whole.window)) for tile in tiles]
    sure_whole, sure_tiles = _sure(whole), [_sure(tile) for tile in uncut]
    windows = whole.boxes.new_tensor([tile.window for tile in tiles])
    is_tiny = _sides(whole.boxes) * scale < TINY_SIDE
    overruled = torch.zeros_like(is_tiny)
    believed = []
    for tile, window in zip(uncut, windows, strict=True):
        neighbours = _shared_area(window[None], windows)[0].nonzero().flatten().tolist()
        witnesses = [sure_whole, *(sure_tiles[index] for index in neighbours)]
        is_fragment = _is_cut_object(tile, witnesses) | _is_part(tile, sure_whole, scale)
        believed.append(tile.take(~is_fragment))
        overruled |= is_tiny & is_clear(whole.boxes, tile.window, whole.window, CLEAR)
    return [whole.take(~overruled), *believed]


def _sure(view: View) -> View:
    """The boxes that count as evidence."""
    return view.take(view.scores > SURE)


def _is_cut_object(tile: View, witnesses: Sequence[View]) -> Tensor:
    """Which boxes match the share of an object that falls in the tile, where it reaches beyond."""
    objects = torch.cat([view.boxes for view in witnesses])
    slots = torch.cat([view.slots for view in witnesses])
    visible = visible_in(tile.window, objects)
    is_cut = box_area(visible) < ALL_VISIBLE * box_area(objects)
    matches: Tensor = box_iou(tile.boxes, visible[is_cut]) > SAME_IOU
    return (matches & (tile.slots[:, None] == slots[is_cut])).any(1)


def _is_part(tile: View, whole: View, scale: float) -> Tensor:
    """Which boxes the whole image does not confirm, though they are too large to overlook.

    For a box that lies in an object of its class, a smaller size is enough.
    """
    same_class = tile.slots[:, None] == whole.slots
    is_confirmed = (same_class & (box_iou(tile.boxes, whole.boxes) > SAME_IOU)).any(1)
    areas = box_area(tile.boxes)[:, None]
    is_inside = _shared_area(tile.boxes, whole.boxes) > INSIDE * areas
    is_sizeable = areas > SMALL_SHARE * box_area(whole.boxes)
    could_be_part = (same_class & is_inside & is_sizeable).any(1)
    largest_overlooked = torch.where(could_be_part, PLAIN_SIDE, WELL_SEEN_SIDE)
    is_part: Tensor = (_sides(tile.boxes) * scale > largest_overlooked) & ~is_confirmed
    return is_part


def _shared_area(first: Tensor, second: Tensor) -> Tensor:
    """(N, M) areas that (N, 4) boxes have in common with (M, 4) others."""
    starts = torch.maximum(first[:, None, :2], second[:, :2])
    ends = torch.minimum(first[:, None, 2:], second[:, 2:])
    return (ends - starts).clamp(min=0).prod(2)


def _sides(boxes: Tensor) -> Tensor:
    """The side of a square with each box's area."""
    sides: Tensor = box_area(boxes).sqrt()
    return sides
