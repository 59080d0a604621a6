"""DETR's decoder as a teacher for `resnet50-lite`. It never runs in the service.

It reads the same encoder map as its pupil, so its advice on a view costs almost nothing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert, box_iou, nms

from frcnn.model.imaging.transform import ImInfo
from frcnn.model.networks.lite.transformer import WIDTH, Attention, EncoderLayer, sine_positions
from frcnn.model.ops.boxes import clip, sizes
from frcnn.model.training.views import MIN_SIDE, View

QUERIES = 100
OVERCONFIDENCE = 10
"""DETR was trained with "no object" at a tenth of the weight, which multiplies its odds by this."""
MIN_CHANCE = 0.12
SAME_OBJECT_IOU = 0.7
LARGE_SIDE = 96
"""The teacher places a box of this many input pixels, or more, better than its pupil does."""


class Advice(NamedTuple):
    """The teacher's answer to each of its Q queries."""

    logits: Tensor
    """(Q, K), over the pupil's classes."""
    scores: Tensor
    """(Q,) probabilities of the likeliest of those."""
    boxes: Tensor
    """(Q, 4), in input pixels."""

    @staticmethod
    def of(outputs: Mapping[str, Tensor], info: ImInfo) -> "Advice":
        """Read the outputs of a `Teacher`."""
        logits, scores, shares = (outputs[name][0].float().clone() for name in Advice._fields)
        frame = shares.new_tensor(info.padded_size[::-1] * 2)
        return Advice(logits, scores, box_convert(shares, "cxcywh", "xyxy") * frame)

    def label(self, view: View) -> View:
        """Give an unlabelled view the teacher's boxes, each with its chance of being right."""
        chances = self.scores / (self.scores + OVERCONFIDENCE * (1 - self.scores))
        boxes = clip(self.boxes, view.info.input_size)
        rows = nms(boxes, chances, SAME_OBJECT_IOU)
        rows = rows[(chances[rows] > MIN_CHANCE) & (sizes(boxes[rows]).amin(1) >= MIN_SIDE)]
        slots = self.logits[rows].argmax(1)
        return replace(view, boxes=boxes[rows], slots=slots, chances=chances[rows])

    def steady(self, view: View) -> View:
        """Move each large true box half-way to the teacher's box for the same object.

        The teacher's follows from the map that the pupil reads, so it is the less noisy target.
        """
        iou = box_iou(view.boxes, self.boxes)
        fit, query = ((iou > SAME_OBJECT_IOU) * iou * self.scores).max(1)
        moved = (fit > 0) & (sizes(view.boxes).prod(1) > LARGE_SIDE**2)
        return replace(view, boxes=view.boxes.lerp(self.boxes[query], 0.5 * moved[:, None]))


class Teacher(nn.Module):
    """The encoder's map to the fields of `Advice`, with boxes as shares of the frame."""

    def __init__(self, tensors: Mapping[str, Tensor], columns: Sequence[int]):
        """`columns` holds DETR's number for each of the pupil's classes."""
        super().__init__()
        self.queries = nn.Embedding(QUERIES, WIDTH)
        self.among = nn.ModuleList(Attention() for _ in range(6))
        self.across = nn.ModuleList(EncoderLayer() for _ in range(6))
        self.norm, self.classes = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 92)
        hidden = [nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()]
        self.boxes = nn.Sequential(*hidden, nn.Linear(WIDTH, 4), nn.Sigmoid())
        self.load_state_dict(tensors)
        self.columns = nn.Buffer(torch.tensor(columns))
        self.requires_grad_(False)

    def forward(self, encoded: Tensor) -> dict[str, Tensor]:
        memory = encoded.flatten(2).transpose(1, 2)
        keys, queries = memory + sine_positions(encoded), self.queries.weight[None]
        tokens = torch.zeros_like(queries)
        for among, across in zip(self.among, self.across, strict=True):
            tokens = among(tokens, tokens + queries, tokens + queries, tokens)
            tokens = across(tokens, tokens + queries, keys, memory)
        tokens = self.norm(tokens)
        logits = self.classes(tokens)
        scores = logits.softmax(2).index_select(2, self.columns).amax(2)
        known = logits.index_select(2, self.columns)
        return {"logits": known, "scores": scores, "boxes": self.boxes(tokens)}
