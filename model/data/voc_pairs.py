"""Pairing VOC annotations with images by their paths, as the `filename` inside is often stale."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePath

from frcnn.model.data.folders import folded, holds
from frcnn.model.errors import DataError
from frcnn.model.imaging.folders import SUFFIXES

USUAL_FOLDERS = frozenset(
    "annotations annotation labels xml xmls jpegimages pngimages images imgs img".split()
)
"""Folders that only part the annotations from the images."""


def stem_of(name: str) -> str:
    """The key that "Cat.JPG", "cat.xml", "cat.jpg.xml" and "cat" share."""
    name = folded(name).removesuffix(".xml")
    path = PurePath(name)
    return path.stem if path.suffix in SUFFIXES else name


def by_stem(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """The paths, grouped by `stem_of` their names."""
    groups = defaultdict(list)
    for path in paths:
        groups[stem_of(path.name)].append(path)
    return dict(groups)


def own_folders(folders: Iterable[str]) -> list[str]:
    """The folders of a path that an annotation and its image have in common, such as "day1"."""
    return [name for name in map(folded, folders) if name not in USUAL_FOLDERS]


def paired(annotations: Sequence[Path], images: Sequence[Path]) -> dict[Path, Path]:
    """The image of each annotation that has one. Of two annotations, the nearer gets the image."""
    candidates = by_stem(images)
    claims = defaultdict(list)
    for file in annotations:
        if found := _nearest(file, candidates.get(stem_of(file.name), [])):
            claims[_only_image(file, found)].append(file)
    image_of = {}
    for image, files in claims.items():
        first, *others = _nearest(image, files)
        for other in others:
            if other.read_bytes() != first.read_bytes():
                raise DataError(f"both {first} and {other} label {image}. Move one away")
        image_of[first] = image
    return image_of


def _nearest(path: Path, others: Sequence[Path]) -> list[Path]:
    """Those of `others` whose folders differ least from the path's."""
    own = set(own_folders(path.parent.parts))
    distances = [len(own.symmetric_difference(own_folders(x.parent.parts))) for x in others]
    least = min(distances, default=0)
    return [other for other, distance in zip(others, distances, strict=True) if distance == least]


def _only_image(file: Path, images: list[Path]) -> Path:
    """Of equally near images, the one in VOC's own place, or the one that the annotation names."""
    preferences: tuple[Callable[[Path], bool], ...] = (
        lambda image: image.parent == file.parent,
        lambda image: "jpegimages" in map(folded, image.parts),
        lambda image: file.stem in (image.stem, image.name),
        lambda image: holds(file, rb"\%s\s*</filename" % image.suffix.encode()),
    )
    for prefers in preferences:
        if len(images) > 1:
            images = list(filter(prefers, images)) or images
    if len(images) > 1:
        raise DataError(f"{file} may label {images[0]} or {images[1]}. Move one away")
    return images[0]
