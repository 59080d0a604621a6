"""Which frame a labelling tool drew in: the upright photograph's, or the stored pixels'."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image
from torch import Tensor

from frcnn.model.data.dataset import Sample
from frcnn.model.errors import DataError
from frcnn.model.imaging.decoding import FORMATS, orientation_of

Size = tuple[int, int]
"""Width and height. (0, 0) where the annotation does not say."""


def upright(stated: Sequence[tuple[Sample, Size]]) -> list[Sample]:
    """The samples with their boxes in upright pixels, given the size that each annotation states.

    A tool that ignores EXIF states a turned JPEG's stored size. The size cannot show that for a
    square or half-turned photograph, so those follow the others, or else count as upright.
    """
    headers = [_header(sample.path, size) for sample, size in stated]
    ignored = {
        index: size == stored
        for index, ((_, size), (stored, turn)) in enumerate(zip(stated, headers, strict=True))
        if turn >= 5 and size[0] != size[1]
    }
    usually = 2 * sum(ignored.values()) > len(ignored)
    return [
        replace(sample, boxes=_turned(sample.boxes, *headers[index]))
        if ignored.get(index, usually)
        else sample
        for index, (sample, _) in enumerate(stated)
    ]


def _header(path: Path, stated: Size) -> tuple[Size, int]:
    """The stored size and, for a JPEG, the EXIF orientation."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            size = image.size
            turn = orientation_of(image) if image.format in ("JPEG", "MPO") else None
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise DataError(f"{path} cannot be read as an image: {error}") from error
    possible = [size] if turn and turn < 5 else [size, size[::-1]]
    if all(stated) and stated not in possible:
        raise DataError(
            f"{path} is {size[0]}×{size[1]}, but it was labelled at {stated[0]}×{stated[1]}. "
            "Was it resized or rotated since?"
        )
    return size, turn or 1


def _turned(boxes: Tensor, stored: Size, turn: int) -> Tensor:
    corners, size = boxes.view(-1, 2, 2), boxes.new_tensor(stored)
    mirrored = boxes.new_tensor([turn in (2, 3, 7, 8), turn in (3, 4, 6, 7)]).bool()
    corners = (size - corners).where(mirrored, corners).sort(1).values
    return (corners.flip(2) if turn >= 5 else corners).flatten(1)
