"""From the box head's output to detections in image pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_iou

from frcnn.model.imaging.transform import ImInfo
from frcnn.model.ops import boxes as box_ops
from frcnn.model.ops.nms import nms
from frcnn.model.pipeline.chain import Regions
from frcnn.model.spec import Spec

MIN_SIZE = 0.01
VOTER_IOU = 0.5
"""The boxes that overlap a detection by this much have a vote on where it lies."""
VOTE_SHARPNESS = 4
"""A vote counts by this power of its score, so that the surest few boxes decide."""
EVEN_CHANCE = 0.5
SAME_OBJECT_IOU = 0.75
BEYOND_DOUBT = 0.8
"""Two classes that both score this are two objects, such as a person and the chair they fill."""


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
        return self.take(nms(*self, selection.iou_threshold, selection.limit, spec.inclusive_boxes))


def select_detections(regions: Regions, info: ImInfo, spec: Spec, selection: Selection) -> Found:
    """The detections among R proposals, best first.

    Boxes are decoded in the image's frame. Caffe's inclusive widths need that; for the other
    families it makes no difference.
    """
    inclusive, rules = spec.inclusive_boxes, spec.postprocess
    scores = regions.logits.softmax(1)[:, 1:]
    proposals = info.to_image(regions.boxes)
    deltas = torch.unflatten(regions.deltas, 1, (-1, 4))

    def moved(rows: Tensor | slice, slots: Tensor | int) -> Tensor:
        boxes = box_ops.decode(deltas[rows, slots], proposals[rows], rules.delta_weights, inclusive)
        return box_ops.clip(boxes, info.image_size, inclusive)

    def above(threshold: float, wanted: Tensor) -> Found:
        rows, columns = (scores[:, wanted] > threshold).nonzero().T
        slots = wanted[columns]
        if rules.voting:
            voted, places = torch.unique(slots, return_inverse=True)
            boxes = vote(moved(slice(None), 0), scores[:, voted])[rows, places]
            boxes = box_ops.clip(boxes, info.image_size, inclusive)
        else:
            boxes = moved(rows, 0 if spec.architecture.class_agnostic else slots)
        visible = box_ops.sizes(boxes).amin(1) >= MIN_SIZE
        return Found(boxes, scores[rows, slots], slots).take(visible)

    if not rules.one_label:
        return above(selection.score_threshold, selection.slots).suppress(selection, spec)
    # A rival counts even if the request does not want its class.
    known = torch.tensor([slot for slot, category in enumerate(spec.classes) if category])
    found = above(min(selection.score_threshold, EVEN_CHANCE), known)
    found = yield_to(found.take(found.scores > EVEN_CHANCE), found)
    wanted = (found.scores > selection.score_threshold) & torch.isin(found.slots, selection.slots)
    return found.take(wanted).suppress(selection, spec)


def yield_to(rivals: Found, found: Found) -> Found:
    """Lower each score to the chance that a surer rival for the same object leaves.

    An object has one class. If it is a cup at 0.7, then it is a bowl at 0.3 at most.
    """
    if not len(rivals.scores):
        return found
    beaten = box_iou(found.boxes, rivals.boxes) > SAME_OBJECT_IOU
    beaten &= (found.slots[:, None] != rivals.slots) & (found.scores[:, None] < rivals.scores)
    beaten &= found.scores[:, None] < BEYOND_DOUBT
    return found._replace(scores=found.scores.minimum(1 - (beaten * rivals.scores).amax(1)))


def vote(boxes: Tensor, scores: Tensor) -> Tensor:
    """(R, K, 4): for each of (R, 4) boxes, the mean of those near it, by their (R, K) scores.

    NMS picks one of several near ties, and a little noise can make it pick another. The mean
    hardly moves (Gidaris and Komodakis, 2015).
    """
    near = (box_iou(boxes, boxes) >= VOTER_IOU).double()
    weights = scores.double() ** VOTE_SHARPNESS
    sums = torch.einsum("nr,rkc->nkc", near, weights[..., None] * boxes[:, None])
    return sums.div((near @ weights)[..., None]).float()
