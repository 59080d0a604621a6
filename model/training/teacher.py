"""DETR's decoder as a teacher for `resnet50-lite`. It never runs in the service.

It reads the same encoder map as its pupil, so its advice on a view costs almost nothing.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert

from frcnn.model.data.dataset import Sample
from frcnn.model.imaging.transform import ImInfo, plan_resize, to_input
from frcnn.model.networks.lite.detr import WIDTH, Attention, EncoderLayer, sine_positions
from frcnn.model.pipeline.chain import Stage
from frcnn.model.spec import Spec

QUERIES = 100
LABELLING_SIDE = 480
SURE, UNSURE = 0.75, 0.35
"""A box scored between the two counts neither for nor against the pupil."""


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


def label(path: Path, stage: Stage, spec: Spec) -> Sample:
    """Make a model-labelled sample. The outputs of `stage` include a `Teacher`'s."""
    image = Sample.of(path, []).load()
    info = plan_resize(image.height, image.width, spec.resize.at(LABELLING_SIDE))
    outputs = stage(pixels=to_input(image, info, spec))
    logits, scores, boxes = (x.cpu() for x in Advice.of(outputs, info))
    kept = scores > UNSURE
    return Sample(path, info.to_image(boxes[kept]), logits[kept].argmax(1), scores[kept] < SURE)
