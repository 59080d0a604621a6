"""Datasets in COCO's JSON format."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pycocotools import mask
from pydantic import AfterValidator, BaseModel, BeforeValidator, FiniteFloat, TypeAdapter

from frcnn.model.data.coco_images import locate_images
from frcnn.model.data.folders import folded, holds, with_suffix
from frcnn.model.data.listing import Entry, Flag, Layout, Listing, Mark, Notes, Splits, reading
from frcnn.model.data.splits import WHOLE, split_of_file, split_of_folders
from frcnn.model.errors import DataError
from frcnn.model.labels.names import tidy
from frcnn.model.labels.numbering import as_id
from frcnn.model.spec import Category
from frcnn.model.text import read_text

OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_")
"""How the files start that COCO and CVAT keep beside the boxes."""

_POLYGONS = TypeAdapter(list[list[FiniteFloat]] | list[FiniteFloat])
_Id = Annotated[int | str, AfterValidator(lambda id_: id_ if as_id(id_) is None else as_id(id_))]
_Box = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


class _Image(BaseModel):
    id: _Id
    file_name: str
    width: int | None = None
    height: int | None = None


class _Annotation(BaseModel):
    image_id: _Id
    category_id: int
    bbox: Annotated[_Box | None, BeforeValidator(lambda box: box or None)] = None
    segmentation: Any = None
    iscrowd: Flag = False


class _Category(BaseModel, coerce_numbers_to_str=True):
    id: int
    name: Annotated[str, AfterValidator(tidy)]
    supercategory: Any = None


class _File(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def is_coco(path: Path) -> bool:
    """Whether a JSON file has COCO's lists. It is not parsed."""
    return holds(path, rb'"images"\s*:\s*\[') and holds(path, rb'"annotations"\s*:\s*\[')


def coco_splits(root: Path, files: Sequence[Path], notes: Notes) -> Splits:
    """The COCO files in a folder, by the split that their folders or names give."""
    found: dict[str, list[Path]] = {}
    for file in with_suffix(files, ".json"):
        if not file.name.startswith(OTHER_TASKS) and is_coco(file):
            split = split_of_folders(file.relative_to(root).parts[:-1]) or split_of_file(file.name)
            found.setdefault(split or WHOLE, []).append(file)
    if len(found) > 1 and WHOLE in found and "train" not in found:
        found["train"] = found.pop(WHOLE)
    return {split: partial(_read_nearest, own, notes) for split, own in found.items()}


def _read_nearest(files: list[Path], notes: Notes) -> Listing:
    """Read the file nearest to the top of the folder, where `annotations` counts as the top."""
    depths = [len(file.parts) - (folded(file.parent.name) == "annotations") for file in files]
    nearest = [file for file, depth in zip(files, depths, strict=True) if depth == min(depths)]
    if len(nearest) > 1:
        raise DataError(f"name one of these COCO files: {', '.join(map(str, nearest))}")
    for file in files:
        if file not in nearest:
            notes.add("Left out, COCO files in other folders", file)
    return read_coco(nearest[0], notes)


def read_coco(path: Path, notes: Notes) -> Listing:
    """Read an annotation file. Its images are looked for where the usual exports put them."""
    with reading(path):
        file = _File.model_validate(json.loads(read_text(path), object_pairs_hook=_in_lower_case))
        names = {category.id: category.name for category in file.categories}
        marks: dict[int | str, list[Mark]] = {image.id: [] for image in file.images}
        if len(names) < len(file.categories) or len(marks) < len(file.images):
            raise ValueError("it gives two images or two categories the same id")
        for entry in file.annotations:
            if entry.image_id not in marks or entry.category_id not in names:
                raise ValueError(
                    f"it has a box for image {entry.image_id} in category {entry.category_id}, "
                    "but does not list both"
                )
            if box := _box_of(entry):
                marks[entry.image_id].append(Mark(names[entry.category_id], box, entry.iscrowd))
            else:
                notes.add("Left out, objects with no box or outline", f"image {entry.image_id}")
    paths = locate_images([image.file_name for image in file.images], path)
    entries = [
        Entry(found, (image.width or 0, image.height or 0), marks[image.id])
        for image, found in zip(file.images, paths, strict=True)
    ]
    return Listing("COCO", entries, _real_categories(file, notes), Layout.CORNER_AND_SIZE)


def _in_lower_case(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key.lower(): value for key, value in pairs}


def _box_of(entry: _Annotation) -> Sequence[float] | None:
    """The stated box or, where that is missing or all zeros, the box around the outline."""
    if (entry.bbox and any(entry.bbox)) or not entry.segmentation:
        return entry.bbox
    if isinstance(encoded := entry.segmentation, dict):
        if not {"counts", "size"} <= encoded.keys():
            raise ValueError(f"a mask of image {entry.image_id} lacks its counts or size")
        if isinstance(encoded["counts"], list):
            encoded = mask.frPyObjects(encoded, *encoded["size"])
        return [float(number) for number in mask.toBbox(encoded)]
    polygons = _POLYGONS.validate_python(entry.segmentation)
    points = [x for part in polygons for x in (part if isinstance(part, list) else [part])]
    xs, ys = points[::2], points[1::2]
    return (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)) if ys else None


def _real_categories(file: _File, notes: Notes) -> list[Category]:
    """Roboflow adds a first category as the parent of the rest, and labelme a background."""
    used = {entry.category_id for entry in file.annotations}
    real = []
    for category in file.categories:
        parents = [other.supercategory for other in file.categories if other is not category]
        is_parent = category.supercategory == "none" and category.name in parents
        is_background = category.name in ("_background_", "__background__", "__ignore__")
        if category.id not in used and (is_parent or is_background):
            notes.add("Left out, categories that are not classes", category.name)
        else:
            real.append(Category(id=category.id, name=category.name))
    return real
