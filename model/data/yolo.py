"""Datasets in YOLO's format: a text file for each image, with a line for each object."""

import math
from collections.abc import Sequence
from pathlib import Path

from frcnn.model.data.folders import Finder, folded
from frcnn.model.data.listing import UNSTATED, Entry, Layout, Listing, Mark, Notes, reading
from frcnn.model.errors import DataError
from frcnn.model.labels.numbering import as_id
from frcnn.model.spec import Category
from frcnn.model.text import read_text

LARGEST_FRACTION = 1.5
"""A box may reach past the edge. A larger number than this is in pixels."""
SMALLEST_POLYGON = 6
"""Three points."""


def label_file(image: Path, finder: Finder) -> Path | None:
    """An image's labels: in `labels` where the image is in `images`, or else beside it."""
    name, folders = f"{image.stem}.txt", image.absolute().parent.parts
    for place in reversed(range(1, len(folders))):
        if folded(folders[place]) in ("images", "jpegimages"):
            rest = ["labels", *folders[place + 1 :], name]
            if found := finder.under(Path(*folders[:place]), rest):
                return found
            break
    return finder.under(image.parent, [name])


def read_yolo(
    images: Sequence[Path], names: Sequence[str], notes: Notes, has_keypoints: bool = False
) -> Listing:
    """Read the labels of these images. As in YOLO, an image with no file has no objects."""
    entries, finder = [], Finder()
    for image in images:
        marks = []
        if file := label_file(image, finder):
            marks = _marks(file, names, has_keypoints)
        else:
            notes.add("Taken to show no object, images with no label file", image)
        entries.append(Entry(image, UNSTATED, marks))
    categories = [Category(id=id_, name=name) for id_, name in enumerate(names)]
    return Listing("YOLO", entries, categories, Layout.CENTRE_AND_SIZE, fractions=True)


def _marks(file: Path, names: Sequence[str], has_keypoints: bool) -> list[Mark]:
    with reading(file):
        lines = read_text(file).splitlines()
    marks = []
    for number, line in enumerate(lines, 1):
        # A comma after a value separates, and one inside it is a decimal point.
        fields = [field.rstrip(",").replace(",", ".") for field in line.partition("#")[0].split()]
        try:
            if fields:
                marks.append(_mark(fields[:5] if has_keypoints else fields, names))
        except ValueError as error:
            raise DataError(f"{file}, line {number}: {error}") from error
    return marks


def _mark(fields: list[str], names: Sequence[str]) -> Mark:
    is_polygon = len(fields) > SMALLEST_POLYGON and len(fields) % 2 == 1
    if len(fields) != 5 and not is_polygon:
        raise ValueError(
            "YOLO needs `class x y width height` with spaces between, or a class and a polygon, "
            f"but this line has {len(fields)} values"
        )
    id_, numbers = as_id(fields[0]), [float(field) for field in fields[1:]]
    if id_ is None or not 0 <= id_ < len(names):
        raise ValueError(f"the class is {fields[0]}, but the ids run from 0 to {len(names) - 1}")
    if not all(map(math.isfinite, numbers)):
        raise ValueError("a value is not a finite number")
    if max(numbers) > LARGEST_FRACTION:
        raise ValueError("the box looks like pixels, but YOLO needs fractions of the image's sides")
    if is_polygon:
        xs, ys = numbers[::2], numbers[1::2]
        width, height = max(xs) - min(xs), max(ys) - min(ys)
        numbers = [min(xs) + width / 2, min(ys) + height / 2, width, height]
    return Mark(names[id_], numbers)
