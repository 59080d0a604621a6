"""The stream of training views: which photograph comes next, and how it is varied."""

import math
import random
from collections import Counter
from dataclasses import dataclass

import torch
from PIL import Image, ImageOps
from torch import Tensor

from frcnn.model.data.dataset import Sample
from frcnn.model.imaging.transform import ImInfo, plan_resize, to_input
from frcnn.model.ops.boxes import clip, sizes
from frcnn.model.spec import Spec

RARE_SHARE = 0.05
ZOOMS = (15 / 19, 17 / 19, 1, 1)
MIN_CROP = 0.6
MIN_VISIBLE = 0.25


@dataclass(frozen=True)
class View:
    """The truth about one network input, in input pixels."""

    info: ImInfo
    boxes: Tensor
    slots: Tensor
    crowds: Tensor
    """Boxes inside which finding an object is neither right nor wrong."""

    def to(self, device: torch.device) -> "View":
        """A copy on `device`."""
        return View(self.info, *(x.to(device) for x in (self.boxes, self.slots, self.crowds)))


def rarities(samples: list[Sample], among: list[Sample]) -> list[float]:
    """For each sample, the factor by which its rarest class falls short of `RARE_SHARE`."""

    def present(sample: Sample) -> set[int]:
        return set(sample.slots[~sample.crowd].tolist())

    counts = Counter(slot for sample in among for slot in present(sample))
    fewest = (min((counts[slot] for slot in present(s)), default=math.inf) for s in samples)
    return [RARE_SHARE * len(among) / max(count, 1) for count in fewest]


def schedule(samples: list[Sample], steps: int, seed: int) -> list[Sample]:
    """A photograph for each step, in shuffled epochs that repeat those with rare classes.

    The repeat factor is LVIS's: the square root of the rarity.
    """
    rng = random.Random(seed)
    factors = [max(1, rarity) ** 0.5 for rarity in rarities(samples, among=samples)]
    order: list[Sample] = []
    while len(order) < steps:
        pairs = zip(samples, factors, strict=True)
        epoch = [sample for sample, factor in pairs for _ in range(int(factor + rng.random()))]
        order += rng.sample(epoch, len(epoch))
    return order[:steps]


def random_view(sample: Sample, spec: Spec, rng: random.Random) -> tuple[Tensor, View]:
    """The photograph, perhaps cropped, perhaps mirrored, at one of a few sizes."""
    image, boxes = sample.load(), sample.boxes
    boxes = clip(boxes, (image.height, image.width))
    visible = torch.ones(len(boxes), dtype=torch.bool)
    if rng.random() < 0.5:
        image, boxes = _crop(image, boxes, rng)
        visible = sizes(boxes).prod(1) > MIN_VISIBLE * sizes(sample.boxes).prod(1)
    if rng.random() < 0.5:
        image = ImageOps.mirror(image)
        boxes = (boxes.new_tensor([image.width, 0] * 2) - boxes[:, [2, 1, 0, 3]]).abs()
    short_side = round(spec.resize.short_side * rng.choice(ZOOMS))
    info = plan_resize(image.height, image.width, spec.resize.at(short_side))
    boxes = info.to_input(boxes)
    usable = visible & ~sample.crowd & (sizes(boxes).amin(1) >= 2)
    view = View(info, boxes[usable], sample.slots[usable], boxes[~usable])
    return to_input(image, info, spec), view


def _crop(image: Image.Image, boxes: Tensor, rng: random.Random) -> tuple[Image.Image, Tensor]:
    share = rng.uniform(MIN_CROP, 1)
    width, height = (max(1, round(side * share)) for side in image.size)
    left, top = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
    moved = boxes - boxes.new_tensor([left, top] * 2)
    return image.crop((left, top, left + width, top + height)), clip(moved, (height, width))
