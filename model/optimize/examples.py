"""What a model makes of some images, as examples for a smaller model to learn from."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from PIL import Image, ImageOps
from torch import Tensor

from frcnn.model.data.dataset import Sample
from frcnn.model.detector import Detector
from frcnn.model.imaging.transform import plan_resize
from frcnn.model.ops.boxes import decode, sizes
from frcnn.model.pipeline.selection import select_detections, vote
from frcnn.model.results import Options
from frcnn.model.stopwatch import Stopwatch

MAX_OBJECTS = 1000
MIN_SIDE = 1
"""In input pixels. No offset can be measured from a region that has no size."""


class Example(NamedTuple):
    """One image's model-labelled objects and R regions. All boxes are in image pixels."""

    sample: Sample
    is_mirrored: bool
    objects: Tensor
    """(G, 4) boxes that the model detects."""
    regions: Tensor
    """(R, 4)."""
    scores: Tensor
    """(R, 1 + K) probabilities, background first."""
    boxes: Tensor
    """(R, 4): where the object of each region's likeliest class lies."""

    def load(self) -> Image.Image:
        """Give the image as the model saw it."""
        return _view(self.sample, self.is_mirrored)


def make_examples(teacher: Detector, samples: Iterable[Sample]) -> Iterator[Example]:
    """Give an example for each image and one for its mirror image, unless it has no regions."""
    for sample in samples:
        for is_mirrored in (False, True):
            if example := _example(teacher, sample, is_mirrored):
                yield example


@torch.no_grad()
def _example(teacher: Detector, sample: Sample, is_mirrored: bool) -> Example | None:
    image, spec = _view(sample, is_mirrored), teacher.spec
    info = plan_resize(image.height, image.width, spec.resize)
    found = teacher.engine.classify(image, info, Stopwatch())
    (rows,) = (sizes(found.boxes).amin(1) >= MIN_SIDE).nonzero().T
    if not len(rows):
        return None
    selection = teacher.selection(Options(max_detections=MAX_OBJECTS))
    objects = select_detections(found, info, spec, selection).boxes
    regions, scores = info.to_image(found.boxes[rows]), found.logits[rows].softmax(1)
    deltas = of_likeliest_class(found.deltas[rows], scores)
    moved = decode(deltas, regions, spec.postprocess.delta_weights, spec.inclusive_boxes)
    # Many regions aim at each object, and their mean is a better target than any one of them.
    voted = vote(moved, scores[:, 1:].clamp(min=1e-6))
    boxes = of_likeliest_class(voted.flatten(1), scores)
    return Example(sample, is_mirrored, objects, regions, scores, boxes)


def of_likeliest_class(values: Tensor, scores: Tensor) -> Tensor:
    """Take (R, 4) from (R, 4K) or (R, 4) values: those of each row's likeliest class."""
    by_class = torch.unflatten(values, 1, (-1, 4)).expand(-1, scores.shape[1] - 1, -1)
    return by_class[torch.arange(len(scores)), scores[:, 1:].argmax(1)]


def _view(sample: Sample, is_mirrored: bool) -> Image.Image:
    return ImageOps.mirror(sample.load()) if is_mirrored else sample.load()
