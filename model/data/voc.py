"""Datasets in Pascal VOC's format: one XML file for each image."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated
from xml.etree import ElementTree

from pydantic import AfterValidator, BaseModel, BeforeValidator, FiniteFloat

from frcnn.model.data.listing import Entry, Flag, Layout, Listing, Mark, reading
from frcnn.model.labels.names import spelling_key, tidy
from frcnn.model.spec import Category
from frcnn.model.text import read_text

_Pixel = Annotated[FiniteFloat, BeforeValidator(lambda text: text.replace(",", "."))]


class _Object(BaseModel):
    name: Annotated[str, AfterValidator(tidy)]
    xmin: _Pixel
    ymin: _Pixel
    xmax: _Pixel
    ymax: _Pixel
    difficult: Flag = False


def read_voc(pairs: Sequence[tuple[Path, Path]]) -> Listing:
    """Read each annotation file, for the image that is paired with it."""
    entries = [_entry(file, image) for file, image in pairs]
    uses = Counter(mark.name for entry in entries for mark in entry.marks)
    # Classes are numbered in the order of their commonest spellings, and the rest share the id.
    commonest: dict[str, str] = {}
    for name, _ in uses.most_common():
        commonest.setdefault(spelling_key(name), name)
    ids = {name: id_ for id_, name in enumerate(sorted(commonest.values()), 1)}
    categories = [Category(id=ids[commonest[spelling_key(name)]], name=name) for name in uses]
    categories.sort(key=lambda category: category.id)
    return Listing("Pascal VOC", entries, categories, Layout.CORNERS, first_pixel=1)


def _entry(file: Path, image: Path) -> Entry:
    with reading(file):
        root = ElementTree.fromstring(read_text(file).strip())
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()  # Without any namespace.
        width, height = (
            int(float(root.findtext(f"size/{side}", "").strip() or 0))
            for side in ("width", "height")
        )
        objects = [*root.iterfind("object"), *root.iterfind("objects/object")]
        return Entry(image, (width, height), [_mark(element) for element in objects])


def _mark(element: ElementTree.Element) -> Mark:
    children = [*element, *element.iterfind("bndbox/*")]
    found = _Object.model_validate({child.tag: (child.text or "").strip() for child in children})
    return Mark(found.name, (found.xmin, found.ymin, found.xmax, found.ymax), found.difficult)
