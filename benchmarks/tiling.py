"""What `tile` is worth: mAP on 4×4 mosaics of labelled photographs, with it and without."""

from pathlib import Path

import cyclopts
import torch
from PIL import Image

import frcnn
from frcnn.model.data.dataset import Dataset, Sample
from frcnn.model.data.formats import read_dataset
from frcnn.model.evaluation.scores import SCORE_THRESHOLD, score

CELL = 640


def mosaic(samples: list[Sample]) -> tuple[Image.Image, Sample]:
    canvas, boxes = Image.new("RGB", (4 * CELL, 4 * CELL), "grey"), []
    for index, sample in enumerate(samples):
        corner = CELL * (index % 4), CELL * (index // 4)
        canvas.paste(sample.load(), corner)
        boxes.append(sample.boxes + torch.tensor(corner * 2))
    slots, crowd = torch.cat([s.slots for s in samples]), torch.cat([s.crowd for s in samples])
    return canvas, Sample(Path(), torch.cat(boxes), slots, crowd)


def main(data: Path, tile: int = 640, count: int = 18) -> None:
    """Score the built-in model on `count` mosaics."""
    dataset, detector = read_dataset(data), frcnn.load("resnet50-lite")
    mosaics = (mosaic(dataset.samples[16 * i : 16 * i + 16]) for i in range(count))
    images, truth = zip(*mosaics, strict=True)
    for side in (None, tile):
        options = {"tile": side, "score_threshold": SCORE_THRESHOLD, "max_detections": 1600}
        found = [detector.detect(image, **options).detections for image in images]
        print(f"tile={side}: {score(found, Dataset(list(truth), dataset.categories))}")


if __name__ == "__main__":
    cyclopts.run(main)
