"""Trains the benchmarks' two blood-cell detectors, briefly, with torchvision's own models."""

import random
from pathlib import Path
from typing import Literal, NamedTuple

import cyclopts
import timm
import torch
from torch import Tensor
from torchvision.models import detection
from torchvision.ops import box_area, clip_boxes_to_image
from torchvision.transforms.functional import to_tensor
from tqdm import trange

from frcnn.model.data.dataset import Sample
from frcnn.model.data.formats import read_dataset
from frcnn.model.data.splits import TRAINING

IMAGE_SHORT_SIDE, CROP = 480, 256
BATCH = 2
REGIONS = 48
"""For each crop. torchvision's 512 would be most of a step's time."""
MIN_VISIBLE = 0.3
LEARNING_RATE = 5e-4


class Recipe(NamedTuple):
    builder: str
    backbone: str
    short_side: int
    steps: int


RECIPES = {
    "mobilenet": Recipe(
        "fasterrcnn_mobilenet_v3_large_fpn", "mobilenetv3_large_100.ra_in1k", 800, 700
    ),
    "resnet": Recipe("fasterrcnn_resnet50_fpn_v2", "resnet50.a1_in1k", IMAGE_SHORT_SIDE, 300),
}


def crop(sample: Sample, rng: random.Random) -> tuple[Tensor, dict[str, Tensor]]:
    """Cut out a square, with the boxes that it shows enough of."""
    image = sample.load()
    left, top = rng.randint(0, image.width - CROP), rng.randint(0, image.height - CROP)
    boxes = clip_boxes_to_image(sample.boxes - torch.tensor([left, top, left, top]), (CROP, CROP))
    shown = box_area(boxes) > MIN_VISIBLE * box_area(sample.boxes)
    pixels = to_tensor(image.crop((left, top, left + CROP, top + CROP)))
    return pixels, {"boxes": boxes[shown], "labels": sample.slots[shown] + 1}


def main(name: Literal["mobilenet", "resnet"], bccd: Path, out: Path) -> None:
    """Train all but the ImageNet backbone on crops of BCCD, and pickle the model whole."""
    recipe, dataset, rng = RECIPES[name], read_dataset(bccd, TRAINING), random.Random(0)
    torch.manual_seed(0)
    model = getattr(detection, recipe.builder)(
        weights_backbone=None,
        num_classes=1 + len(dataset.categories),
        min_size=CROP * recipe.short_side // IMAGE_SHORT_SIDE,
        box_batch_size_per_image=REGIONS,
    )
    body = model.backbone.body
    published = timm.create_model(recipe.backbone, pretrained=True).state_dict().values()
    body.load_state_dict(dict(zip(body.state_dict(), published, strict=False)))  # In one order.
    body.requires_grad_(False).eval()
    model.to(memory_format=torch.channels_last)

    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, recipe.steps, pct_start=0.1
    )
    for _ in (progress := trange(recipe.steps)):
        crops = [crop(sample, rng) for sample in rng.sample(dataset.samples, BATCH)]
        loss = sum(model(*zip(*crops, strict=True)).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=loss.item())

    model.transform.min_size = (recipe.short_side,)
    torch.save(model.eval(), out)
    print("Classes:", ",".join(category.name for category in dataset.categories))


if __name__ == "__main__":
    cyclopts.run(main)
