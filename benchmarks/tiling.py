"""What `tile` gains and costs: mAP on mosaics, and fragments in photographs doubled in size."""

from pathlib import Path

import cyclopts
import torch
from PIL import Image
from torchvision.ops import box_area, box_iou

import frcnn
from frcnn.model.data.dataset import Dataset, Sample
from frcnn.model.data.formats import read_dataset
from frcnn.model.evaluation.scores import SCORE_THRESHOLD, score

CELL = 640
LARGE_SIDE = 320
"""In the doubled photograph. An object with a longer side is likely to be cut by a tile."""
INSIDE, MATCH_IOU = 0.8, 0.5


def mosaic(samples: list[Sample]) -> tuple[Image.Image, Sample]:
    canvas, boxes = Image.new("RGB", (4 * CELL, 4 * CELL), "grey"), []
    for index, sample in enumerate(samples):
        corner = CELL * (index % 4), CELL * (index // 4)
        canvas.paste(sample.load(), corner)
        boxes.append(sample.boxes + torch.tensor(corner * 2))
    slots, crowd = torch.cat([s.slots for s in samples]), torch.cat([s.crowd for s in samples])
    return canvas, Sample(Path(), torch.cat(boxes), slots, crowd)


def judge(result: frcnn.Result, sample: Sample, names: list[str]) -> torch.Tensor:
    """How many fragments and how many true objects were found in a doubled photograph.

    A fragment lies inside a large true box of its class, and matches no true box and no crowd.
    """
    boxes, truth = torch.from_numpy(result.boxes).float(), 2 * sample.boxes
    slots = torch.tensor([names.index(found.label) for found in result.detections])
    same_class = slots[:, None] == sample.slots
    matches = same_class & (box_iou(boxes, truth) > MATCH_IOU)
    within = boxes[:, None].clamp(truth[:, :2].repeat(1, 2), truth[:, 2:].repeat(1, 2))
    shared = (within[..., 2:] - within[..., :2]).prod(2)
    inside = same_class & (shared > INSIDE * box_area(boxes)[:, None])
    is_large = (truth[:, 2:] - truth[:, :2]).amax(1) > LARGE_SIDE
    is_excused = (matches | (inside & sample.crowd)).any(1)
    fragments = (inside & is_large).any(1) & ~is_excused
    return torch.stack([fragments.sum(), matches.any(0).sum()])


def main(data: Path, tile: int = 640, mosaics: int = 18, doubled: int = 100) -> None:
    """Run the built-in model on so many mosaics and doubled photographs, with tiles and without."""
    dataset, detector = read_dataset(data), frcnn.load("resnet50-lite")
    names = [category.name for category in dataset.categories]
    for side in (None, tile):
        counts = torch.zeros(2, dtype=torch.int64)
        for sample in dataset.samples[:doubled]:
            photo = sample.load()
            photo = photo.resize((2 * photo.width, 2 * photo.height))
            counts += judge(detector.detect(photo, tile=side), sample, names)
        print(f"tile={side}, doubled: {counts[0]} fragments, {counts[1]} objects", flush=True)

        options = {"tile": side, "score_threshold": SCORE_THRESHOLD, "max_detections": 1600}
        found, truth = [], []
        for start in range(0, 16 * mosaics, 16):
            image, sample = mosaic(dataset.samples[start : start + 16])
            found.append(detector.detect(image, **options).detections)
            truth.append(sample)
        if found:
            print(f"tile={side}, mosaics: {score(found, Dataset(truth, dataset.categories))}")


if __name__ == "__main__":
    cyclopts.run(main)
