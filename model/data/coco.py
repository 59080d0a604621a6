"""Datasets in COCO's JSON format."""

from pathlib import Path, PureWindowsPath

from pydantic import BaseModel, FiniteFloat

from frcnn.model.data.dataset import Annotation, Dataset, Sample
from frcnn.model.data.orientation import upright
from frcnn.model.errors import DataError, explain
from frcnn.model.spec import Category


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool = False


class _Category(BaseModel, str_strip_whitespace=True):
    id: int
    name: str


class _File(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read_coco(path: Path) -> Dataset:
    """Read an annotation file. Its images are looked for where the usual exports put them."""
    try:
        file = _File.model_validate_json(path.read_text("utf-8-sig"))
        categories = [Category(id=c.id, name=c.name) for c in file.categories]
    except ValueError as error:
        raise DataError(f"{path} is not a COCO annotation file: {explain(error)}") from error
    slots = {category.id: slot for slot, category in enumerate(categories)}
    annotations: dict[str, list[Annotation]] = {str(image.id): [] for image in file.images}
    if len(slots) < len(categories) or len(annotations) < len(file.images):
        raise DataError(f"{path} gives two images or two categories the same id")
    for entry in file.annotations:
        if str(entry.image_id) not in annotations or entry.category_id not in slots:
            raise DataError(
                f"{path} has a box for image {entry.image_id} in category {entry.category_id}, "
                "but does not list both"
            )
        x, y, width, height = entry.bbox
        (xmin, xmax), (ymin, ymax) = sorted((x, x + width)), sorted((y, y + height))
        annotation = Annotation((xmin, ymin, xmax, ymax), slots[entry.category_id], entry.iscrowd)
        annotations[str(entry.image_id)].append(annotation)
    samples = [Sample.of(_locate(i.file_name, path), annotations[str(i.id)]) for i in file.images]
    sizes = [(image.width or 0, image.height or 0) for image in file.images]
    return Dataset(upright(list(zip(samples, sizes, strict=True))), categories)


def _locate(file_name: str, annotations: Path) -> Path:
    here, split = annotations.resolve().parent, annotations.stem.removeprefix("instances_")
    folders = [
        base / sub
        for base in (here, here.parent)
        for sub in (split, f"images/{split}", "images", "")
    ]
    written = PureWindowsPath(file_name)  # It reads both kinds of slash.
    for name in (written.as_posix(), written.name):
        for folder in folders:
            if (folder / name).is_file():
                return folder / name
    raise DataError(f"{annotations} names {file_name}, which is not in {here} or {here / split}")
