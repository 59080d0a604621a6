"""Where each box's label goes: inside the picture, on no other label, and over no small object.

The web page follows the same rules, in `service/static/layout.js`. Everything is in whole pixels.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

SMALL_SIDE = 4
"""A box is small if its area is under that of a square this many label heights wide. A usual
label would hide a third of such a box, or more."""
REACH = 12
"""The farthest that a label may stand from its box, in label heights."""


class Rect(NamedTuple):
    """A rectangle. The right and bottom edges lie just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def area(self) -> int:
        """The number of pixels inside."""
        return (self.right - self.left) * (self.bottom - self.top)

    @property
    def perimeter(self) -> int:
        """The length of the outline."""
        return 2 * (self.right - self.left + self.bottom - self.top)

    def touches(self, other: "Rect") -> bool:
        """Whether two rectangles overlap or meet."""
        across = self.left <= other.right and other.left <= self.right
        return across and self.top <= other.bottom and other.top <= self.bottom

    def nearest_to(self, other: "Rect") -> tuple[int, int]:
        """The point of this rectangle that is nearest to the centre of another."""
        x, y = (other.left + other.right) // 2, (other.top + other.bottom) // 2
        return min(max(x, self.left), self.right), min(max(y, self.top), self.bottom)


class Room:
    """The parts of a picture that are still free for a label.

    They are kept on a grid, so that trying a spot costs the same however many boxes there are.
    """

    def __init__(self, size: tuple[int, int], cell: int):
        self.width, self.height = size
        self.cell = cell
        self.taken = np.zeros((math.ceil(self.height / cell), math.ceil(self.width / cell)), bool)

    def protect(self, box: Rect) -> None:
        """Keep labels off a box. They may still touch its outline, which is one cell thick."""
        rows = slice(math.ceil(box.top / self.cell), box.bottom // self.cell)
        columns = slice(math.ceil(box.left / self.cell), box.right // self.cell)
        self.taken[rows, columns] = True

    def claim(self, corners: Iterator[tuple[int, int]], width: int, height: int) -> Rect | None:
        """Take the first free spot among some top left corners, each moved into the picture."""
        if width > self.width or height > self.height:
            return None
        for x, y in corners:
            left, top = min(max(x, 0), self.width - width), min(max(y, 0), self.height - height)
            rows = slice(top // self.cell, math.ceil((top + height) / self.cell))
            columns = slice(left // self.cell, math.ceil((left + width) / self.cell))
            if not self.taken[rows, columns].any():
                self.taken[rows, columns] = True
                return Rect(left, top, left + width, top + height)
        return None


def place_labels(
    boxes: Sequence[Rect], widths: Sequence[int], height: int, room: Room
) -> dict[int, Rect]:
    """The labels' places, by the index of their box. A label that finds no room is left out.

    `widths` may be shorter than `boxes`: the remaining boxes are avoided, but get no label.
    """
    for box in boxes:
        if box.area < (SMALL_SIDE * height) ** 2:
            room.protect(box)

    # Small boxes have the fewest spots, so they choose first. No label moves away from its box
    # until every other has had the chance to touch its own.
    order = sorted(range(len(widths)), key=lambda index: boxes[index].area)
    places: dict[int, Rect] = {}
    for spots in (_touching, _nearby):
        for index in order:
            if index in places:
                continue
            width = widths[index]
            if place := room.claim(spots(boxes[index], width, height), width, height):
                places[index] = place
    return places


def _touching(box: Rect, width: int, height: int) -> Iterator[tuple[int, int]]:
    """Spots along a box's edges, the most usual first: above, just inside, below, and beside."""
    for y in (box.top - height, box.top, box.bottom, box.bottom - height):
        yield box.left, y
        yield box.right - width, y
    for y in (box.top, box.bottom - height):
        yield box.right, y
        yield box.left - width, y


def _nearby(box: Rect, width: int, height: int) -> Iterator[tuple[int, int]]:
    """Spots on ever wider rings around a box."""
    x, y = (box.left + box.right - width) // 2, (box.top + box.bottom - height) // 2
    for gap in range(height // 2, REACH * height, height * 2 // 3):
        above, below = box.top - height - gap, box.bottom + gap
        before, after = box.left - width - gap, box.right + gap
        yield from ((x, above), (x, below), (after, y), (before, y))
        for shift in (width // 2, width):
            for row in (above, below):
                yield from ((x + shift, row), (x - shift, row))
        yield from ((after, above), (before, above), (after, below), (before, below))
