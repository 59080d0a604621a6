"""Objects that no tile holds whole, put together from the pieces in neighbouring tiles."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import torch
from torchvision.ops import box_iou

from frcnn.model.imaging.tiles import Window
from frcnn.model.imaging.views import SAME_IOU, View, is_clear, visible_in

X, Y = 0, 1
MAX_PIECES = 300
"""For each tile. With no threshold and no NMS it has thousands, too many to compare in pairs."""


def across_seams(tiles: Sequence[View], image: Window) -> list[View]:
    """Give a view for each two neighbouring tiles, and each four, with only the joined boxes.

    The tiles come row by row, each with its best boxes first.
    """
    pieces = []
    for tile in tiles:
        (cut_rows,) = torch.where(~is_clear(tile.boxes, tile.window, image))
        pieces.append(tile.take(cut_rows[:MAX_PIECES]))
    side_by_side = _join_along(X, pieces)
    return side_by_side + _join_along(Y, pieces + side_by_side)


def _join_along(axis: int, views: Sequence[View]) -> list[View]:
    lines = defaultdict(list)
    for view in views:
        other_axis = view.window[1 - axis :: 2]
        lines[other_axis].append(view)
    return [_join(*neighbours) for line in lines.values() for neighbours in pairwise(line)]


def _join(first: View, second: View) -> View:
    """Two pieces of one class are one object if they agree where their windows overlap."""
    overlap = (*second.window[:2], *first.window[2:])
    agreement = box_iou(visible_in(overlap, first.boxes), visible_in(overlap, second.boxes))
    same_object = (agreement > SAME_IOU) & (first.slots[:, None] == second.slots)
    is_best_match = same_object & (same_object.cumsum(1) == 1)
    first_rows, second_rows = is_best_match.nonzero().T
    one, other = first.take(first_rows), second.take(second_rows)
    starts = torch.minimum(one.boxes[:, :2], other.boxes[:, :2])
    ends = torch.maximum(one.boxes[:, 2:], other.boxes[:, 2:])
    return View(
        window=(*first.window[:2], *second.window[2:]),
        boxes=torch.cat([starts, ends], 1),
        scores=(one.scores * other.scores).sqrt(),
        slots=one.slots,
    )
