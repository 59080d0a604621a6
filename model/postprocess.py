"""From the box head's output to detections in image pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from frcnn.model import boxes as box_ops
from frcnn.model.engines.base import Regions
from frcnn.model.spec import Spec
from frcnn.model.transform import ImInfo

MIN_SIZE = 0.01


class Selection(NamedTuple):
    """Which detections are wanted."""

    slots: Tensor
    """Indices into the spec's classes."""
    score_threshold: float
    iou_threshold: float
    limit: int


class Found(NamedTuple):
    """(D, 4) boxes in image pixels, with their (D,) scores and (D,) class slots."""

    boxes: Tensor
    scores: Tensor
    slots: Tensor

    @staticmethod
    def join(parts: Sequence["Found"]) -> "Found":
        """All the rows of `parts`."""
        return Found(*(torch.cat(column) for column in zip(*parts, strict=True)))

    def take(self, rows: Tensor) -> "Found":
        """The rows that a mask or a list of indices picks."""
        return Found(*(column[rows] for column in self))

    def suppress(self, selection: Selection, spec: Spec) -> "Found":
        """What survives NMS within each class, best first."""
        return self.take(
            box_ops.nms(*self, selection.iou_threshold, selection.limit, spec.inclusive_boxes)
        )


def select_detections(regions: Regions, info: ImInfo, spec: Spec, selection: Selection) -> Found:
    """The detections among R proposals, best first.

    Boxes are decoded in the image's frame. Caffe's inclusive widths need that; for the other
    families it makes no difference.
    """
    inclusive = spec.inclusive_boxes
    scores = regions.logits.softmax(1)[:, 1 + selection.slots]
    rows, columns = torch.nonzero(scores > selection.score_threshold, as_tuple=True)
    scores, slots = scores[rows, columns], selection.slots[columns]

    own_deltas = torch.unflatten(regions.deltas, 1, (-1, 4))[
        rows, 0 if spec.architecture.class_agnostic else slots
    ]
    proposals = info.to_image(regions.boxes)[rows]
    boxes = box_ops.decode(own_deltas, proposals, spec.postprocess.delta_weights, inclusive)
    boxes = box_ops.clip(boxes, info.image_size, inclusive)
    visible = box_ops.sizes(boxes).amin(1) >= MIN_SIZE
    return Found(boxes, scores, slots).take(visible).suppress(selection, spec)
