"""Datasets in Pascal VOC's format: one XML file for each image."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from pydantic import BaseModel, FiniteFloat

from frcnn.model.data.dataset import Annotation, Dataset, Sample
from frcnn.model.data.orientation import Size, upright
from frcnn.model.errors import DataError, explain
from frcnn.model.imaging.decoding import find_images
from frcnn.model.spec import Category


class _Object(BaseModel, str_strip_whitespace=True, str_min_length=1):
    name: str
    xmin: FiniteFloat
    ymin: FiniteFloat
    xmax: FiniteFloat
    ymax: FiniteFloat
    difficult: bool


def read_voc(root: Path, stems: Sequence[str] | None = None) -> Dataset:
    """Read the XML files under `root`, or those named in `stems`.

    Each goes with the image of the same stem, since the `filename` inside is often stale.
    """
    files = sorted(root.rglob("[!.]*.xml"))
    if stems is not None:
        by_stem = {file.stem: file for file in files}
        if missing := [stem for stem in stems if stem not in by_stem]:
            raise DataError(f"there is no {missing[0]}.xml under {root}")
        files = [by_stem[stem] for stem in stems]
    images: dict[str, list[Path]] = {}
    for image in find_images(root):
        images.setdefault(image.stem, []).append(image)

    parsed = {file: _parse(file) for file in files}
    names = sorted({entry.name for entries, _ in parsed.values() for entry in entries})
    samples = []
    for file, (entries, size) in parsed.items():
        annotations = [
            Annotation((o.xmin, o.ymin, o.xmax, o.ymax), names.index(o.name), o.difficult)
            for o in entries
        ]
        samples.append((Sample.of(_image_for(file, images.get(file.stem, [])), annotations), size))
    categories = [Category(id=id_, name=name) for id_, name in enumerate(names, 1)]
    return Dataset(upright(samples), categories)


def _parse(file: Path) -> tuple[list[_Object], Size]:
    try:
        tree = ElementTree.parse(file)
        width, height = (
            int(float(tree.findtext(f"size/{side}", "").strip() or 0))
            for side in ("width", "height")
        )
        objects = [
            _Object.model_validate(
                {side.tag: side.text for side in element.iterfind("bndbox/*")}
                | {"name": element.findtext("name")}
                | {"difficult": element.findtext("difficult", "").strip() or False}
            )
            for element in tree.iterfind("object")
        ]
    except (ElementTree.ParseError, ValueError, LookupError, OverflowError) as error:
        raise DataError(f"{file} is not a Pascal VOC annotation: {explain(error)}") from error
    return objects, (width, height)


def _image_for(file: Path, candidates: list[Path]) -> Path:
    """The only image with the annotation's stem, or the one beside it or in `JPEGImages`."""
    near = [
        path
        for path in candidates
        if path.parent in (file.parent, file.parent.parent / "JPEGImages")
    ]
    if len(found := near or candidates) != 1:
        raise DataError(f"{file} needs exactly one image named {file.stem}, and has {len(found)}")
    return found[0]
