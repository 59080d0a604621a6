"""What was found in one window of an image, and how that lies against the window's edges."""

from typing import NamedTuple

import torch
from torch import Tensor

from frcnn.model.imaging.tiles import Window

SEAM = 0.01
"""How near a tile's edge a box must come to count as cut by it, as a share of the tile."""
SAME_IOU = 0.5
"""Two boxes that overlap this much mark the same thing."""


class View(NamedTuple):
    """What was found in one window: (D, 4) boxes in image pixels, (D,) scores and (D,) classes."""

    window: Window
    boxes: Tensor
    scores: Tensor
    slots: Tensor

    @staticmethod
    def placed(window: Window, window_boxes: Tensor, scores: Tensor, slots: Tensor) -> "View":
        """From boxes in the window's own pixels."""
        return View(window, window_boxes + window_boxes.new_tensor(window[:2] * 2), scores, slots)

    def take(self, rows: Tensor) -> "View":
        """The rows that a mask or a list of indices picks."""
        return View(self.window, self.boxes[rows], self.scores[rows], self.slots[rows])


def is_clear(boxes: Tensor, window: Window, image: Window, margin: float = SEAM) -> Tensor:
    """Which boxes lie in a window and clear of its seams. The image's own edges are no seams."""
    edges = boxes.new_tensor(window)
    inwards = (boxes - edges) * boxes.new_tensor([1, 1, -1, -1])
    is_seam = edges != boxes.new_tensor(image)
    is_near = inwards < margin * (edges[2:] - edges[:2]).max()
    return torch.logical_not((is_near & is_seam).any(1))


def visible_in(window: Window, boxes: Tensor) -> Tensor:
    """The part of each box that lies in a window."""
    edges = boxes.new_tensor(window)
    return boxes.clamp(edges[:2].repeat(2), edges[2:].repeat(2))
