"""Labelled photographs in memory, whichever format they came from."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import torch
from PIL import Image
from torch import Tensor

from frcnn.model.errors import naming
from frcnn.model.imaging.decoding import read_picture
from frcnn.model.spec import Category


class Annotation(NamedTuple):
    """One true box, in image pixels."""

    box: tuple[float, float, float, float]
    slot: int
    crowd: bool = False


@dataclass(frozen=True)
class Sample:
    """A photograph with its G true boxes."""

    path: Path
    boxes: Tensor
    """(G, 4), in image pixels."""
    slots: Tensor
    """(G,) indices into the dataset's categories."""
    crowd: Tensor
    """(G,) flags for boxes that count neither for nor against a model."""

    @classmethod
    def of(cls, path: Path, annotations: Sequence[Annotation]) -> Self:
        """Boxes with no area, which a stray click leaves behind, are dropped."""
        kept = [a for a in annotations if a.box[2] > a.box[0] and a.box[3] > a.box[1]]
        return cls(
            path,
            torch.tensor([a.box for a in kept], dtype=torch.float32).view(-1, 4),
            torch.tensor([a.slot for a in kept], dtype=torch.int64),
            torch.tensor([a.crowd for a in kept], dtype=torch.bool),
        )

    def load(self) -> Image.Image:
        """The upright photograph."""
        with naming(self.path):
            return read_picture(self.path).pixels


@dataclass(frozen=True)
class Dataset:
    """Samples and their classes."""

    samples: list[Sample]
    categories: list[Category]

    def split(self, share: float) -> tuple["Dataset", "Dataset"]:
        """The rest, and a random `share` that is the same on every run."""
        shuffled = random.Random(0).sample(self.samples, len(self.samples))
        count = int(share * len(shuffled))
        return replace(self, samples=shuffled[count:]), replace(self, samples=shuffled[:count])

    def without(self, other: "Dataset") -> "Dataset":
        """The samples whose image file is not also in `other`."""
        taken = {sample.path.resolve() for sample in other.samples}
        return replace(self, samples=[s for s in self.samples if s.path.resolve() not in taken])
