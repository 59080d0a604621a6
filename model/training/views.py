"""The stream of training views: which photograph comes next, and how it is varied."""

import math
import random
from collections import Counter
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import torch
from PIL import Image, ImageOps
from torch import Tensor

from frcnn.model.data.dataset import Sample
from frcnn.model.imaging.transform import ImInfo, plan_resize, to_input
from frcnn.model.ops.boxes import clip, sizes
from frcnn.model.spec import Spec
from frcnn.model.training.recipes import recipe_for

RARE_SHARE = 0.05
MIN_CROP = 0.6
MIN_VISIBLE = 0.25
MIN_SIDE = 2
UNLABELLED_SHARE = 0.5
"""The share of the steps that show unlabelled photographs, if there are that many."""
MOSAIC_SHARE = 0.6
"""The share of those steps that show four at once, and so more objects for the same work."""

Unlabelled = list[Path]
"""One photograph that has no labels, or four for a mosaic."""


@dataclass(frozen=True)
class View:
    """The truth about one network input, in input pixels."""

    info: ImInfo
    boxes: Tensor
    slots: Tensor
    chances: Tensor
    """How likely each box is to be a true one. Only a teacher's are below 1."""
    crowds: Tensor
    """Boxes inside which finding an object is neither right nor wrong."""

    def to(self, device: torch.device) -> "View":
        """A copy on `device`."""
        tensors = (self.boxes, self.slots, self.chances, self.crowds)
        return View(self.info, *(x.to(device) for x in tensors))


def schedule(samples: list[Sample], steps: int, seed: int) -> list[Sample]:
    """A photograph for each step, in shuffled epochs that repeat those with rare classes.

    The repeat factor is LVIS's: the square root of the rarity.
    """
    rng = random.Random(seed)
    factors = [max(1, rarity) ** 0.5 for rarity in _rarities(samples)]
    order: list[Sample] = []
    while len(order) < steps:
        pairs = zip(samples, factors, strict=True)
        epoch = [sample for sample, factor in pairs for _ in range(int(factor + rng.random()))]
        order += rng.sample(epoch, len(epoch))
    return order[:steps]


def mixed_schedule(
    samples: list[Sample], unlabelled: list[Path], steps: int, seed: int
) -> list[Sample | Unlabelled]:
    """`schedule`, with some of the steps given to unlabelled photographs."""
    rng = random.Random(f"unlabelled {seed}")
    share = min(UNLABELLED_SHARE, len(unlabelled) / (len(unlabelled) + len(samples)))
    labelled = iter(schedule(samples, steps, seed))
    paths = cycle(rng.sample(unlabelled, len(unlabelled)))

    def next_unlabelled() -> Unlabelled:
        return list(islice(paths, 4 if rng.random() < MOSAIC_SHARE else 1))

    return [next_unlabelled() if rng.random() < share else next(labelled) for _ in range(steps)]


def random_view(shown: Sample | Unlabelled, spec: Spec, rng: random.Random) -> tuple[Tensor, View]:
    """The photograph, perhaps cropped, perhaps mirrored, at one of a few sizes."""
    if isinstance(shown, Sample):
        sample, image = shown, shown.load()
    else:
        samples = [Sample.of(path, []) for path in shown]
        sample, image = samples[0], _mosaic([x.load() for x in samples], spec.resize.short_side)
    boxes = clip(sample.boxes, (image.height, image.width))
    visible = torch.ones(len(boxes), dtype=torch.bool)
    if rng.random() < 0.5:
        image, boxes = _crop(image, boxes, rng)
        visible = sizes(boxes).prod(1) > MIN_VISIBLE * sizes(sample.boxes).prod(1)
    if rng.random() < 0.5:
        image = ImageOps.mirror(image)
        boxes = (boxes.new_tensor([image.width, 0] * 2) - boxes[:, [2, 1, 0, 3]]).abs()
    short_side = round(spec.resize.short_side * rng.choice(recipe_for(spec).zooms))
    info = plan_resize(image.height, image.width, spec.resize.at(short_side))
    boxes = info.to_input(boxes)
    usable = visible & ~sample.crowd & (sizes(boxes).amin(1) >= MIN_SIDE)
    certain = torch.ones(int(usable.sum()))
    view = View(info, boxes[usable], sample.slots[usable], certain, boxes[~usable])
    return to_input(image, info, spec), view


def _rarities(samples: list[Sample]) -> list[float]:
    """For each sample, the factor by which its rarest class falls short of `RARE_SHARE`."""
    present = [set(sample.slots[~sample.crowd].tolist()) for sample in samples]
    counts = Counter(slot for slots in present for slot in slots)
    fewest = (min((counts[slot] for slot in slots), default=math.inf) for slots in present)
    return [RARE_SHARE * len(samples) / count for count in fewest]


def _mosaic(images: list[Image.Image], height: int) -> Image.Image:
    """Set four photographs two by two, in a frame of 4:3. A single one stays as it is."""
    if len(images) == 1:
        return images[0]
    cell_width, cell_height = height * 2 // 3, height // 2
    mosaic = Image.new("RGB", (2 * cell_width, 2 * cell_height))
    for place, image in enumerate(images):
        cell = ImageOps.fit(image, (cell_width, cell_height), Image.Resampling.BILINEAR)
        mosaic.paste(cell, (place % 2 * cell_width, place // 2 * cell_height))
    return mosaic


def _crop(image: Image.Image, boxes: Tensor, rng: random.Random) -> tuple[Image.Image, Tensor]:
    share = rng.uniform(MIN_CROP, 1)
    width, height = (max(1, round(side * share)) for side in image.size)
    left, top = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
    moved = boxes - boxes.new_tensor([left, top] * 2)
    return image.crop((left, top, left + width, top + height)), clip(moved, (height, width))
