"""A YOLO folder: its class names, and the images of each split."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from frcnn.model.data.folders import (
    Finder,
    dataset_files,
    folded,
    holds,
    lines_of,
    parts_of,
    with_suffix,
)
from frcnn.model.data.listing import Listing, Notes, Splits, reading
from frcnn.model.data.splits import by_split, split_of_folder, split_of_folders
from frcnn.model.data.yolo import label_file, read_yolo
from frcnn.model.errors import DataError
from frcnn.model.imaging.folders import SUFFIXES
from frcnn.model.labels.files import parse_yaml, read_names
from frcnn.model.text import read_text

log = logging.getLogger(__name__)

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
"""Where labelImg, Label Studio, Darknet and Roboflow keep the names when there is no YAML file."""
YAML = (".yaml", ".yml")
LEVELS_ABOVE = 2
"""The names of `root/images/train` are two folders up."""


class YoloConfig:
    """A `data.yaml`, as Ultralytics and Roboflow write it, or a plain list of the classes."""

    def __init__(self, path: Path, notes: Notes):
        self.path, self.notes, self.finder = path, notes, Finder()
        with reading(path):
            self.names = read_names(path)
            document = parse_yaml(read_text(path)) if with_suffix([path], *YAML) else None
        fields = document.items() if isinstance(document, dict) else ()
        self.fields = {key.lower(): value for key, value in fields}
        here = path.resolve().parent
        stated = here / str(self.fields.get("path", ""))
        # `path` is often left over from another machine, or names the file's own folder.
        self.bases = [stated, here] if stated.is_dir() else [here]

    def splits(self) -> Splits:
        """The splits that the file states. Roboflow also states those that it did not export."""
        splits: Splits = {}
        for key, value in self.fields.items():
            if not (split := split_of_folder(key)) or not value:
                continue
            places = [str(place) for place in (value if isinstance(value, list) else [value])]
            if split == "train" or any(map(self._find, places)):
                splits[split] = partial(self._read_places, places)
            else:
                self.notes.add("Left out, splits that do not exist", f"{key}: {places[0]}")
        return splits

    def read(self, images: Sequence[Path]) -> Listing:
        """Read these images' labels."""
        log.info("Taking the class names from %s", self.path)
        return read_yolo(images, self.names, self.notes, "kpt_shape" in self.fields)

    def _read_places(self, places: list[str]) -> Listing:
        images = []
        for place in places:
            if not (found := self._find(place)):
                raise DataError(f"{self.path} names {place}, which is not in {self.bases[0]}")
            if found.is_dir():
                images += with_suffix(dataset_files(found, self.notes), *SUFFIXES)
            else:
                images += _listed_images(found, self.bases)
        return self.read(list(dict.fromkeys(images)))

    def _find(self, place: str) -> Path | None:
        """Shortening "test/images" must not lead to "images", which holds other splits."""
        split = split_of_folders(parts_of(place)[-2:])
        candidates = self.finder.candidates(place, self.bases)
        return next((x for x in candidates if split in (None, *_splits_near(x))), None)


def _splits_near(path: Path) -> list[str | None]:
    return [split_of_folder(name) for name in path.parts[-2:]]


def _listed_images(path: Path, bases: Sequence[Path]) -> list[Path]:
    """The images that a text file lists, one on each line."""
    finder, images = Finder(), []
    for line in lines_of(path):
        spellings = (line, line.split()[0])  # More columns may follow.
        found = (x for name in spellings for x in finder.candidates(name, [path.parent, *bases]))
        if not (image := next(filter(Path.is_file, found), None)):
            raise DataError(f"{path} lists {line}, which is not in {path.parent}")
        images.append(image)
    return list(dict.fromkeys(images))


def yolo_splits(root: Path, files: Sequence[Path], notes: Notes) -> Splits:
    """The splits of a folder that has YOLO's label files, and none for any other folder."""
    images, finder = with_suffix(files, *SUFFIXES), Finder()
    if not any(label_file(image, finder) for image in images):
        return {}
    if not (source := _names_file(root, files)):
        return {}
    config = YoloConfig(source, notes)
    if source in files and (stated := config.splits()):
        return stated
    groups = by_split((image, image.parent.relative_to(root).parts) for image in images)
    return {split: partial(config.read, own) for split, own in groups.items()}


def yolo_list(path: Path, files: Sequence[Path], notes: Notes) -> Listing:
    """Read the images that a text file lists, given the files around it."""
    if not (source := _names_file(path.parent, files)):
        raise DataError(f"there are no Pascal VOC annotations and no YOLO data.yaml near {path}")
    config = YoloConfig(source, notes)
    return config.read(_listed_images(path, config.bases))


def _names_file(root: Path, files: Sequence[Path]) -> Path | None:
    """The file with the class names: in the folder, or else just above it."""
    parents = root.resolve().parents[:LEVELS_ABOVE]
    above = [path for parent in parents for path in sorted(parent.glob("[!.]*.*"))]
    for place in (sorted(files, key=lambda file: len(file.parts)), above):
        configs = [x for x in with_suffix(place, *YAML) if holds(x, rb"\bnames\W*:")]
        rivals = [config for config in configs if config.parent == configs[0].parent]
        usual = [config for config in rivals if folded(config.stem) == "data"]
        if len(rivals) > 1 and not usual:
            raise DataError(f"name one of these YOLO files: {', '.join(map(str, rivals))}")
        lists = [file for file in place if folded(file.name) in NAME_FILES]
        if found := usual or rivals or lists:
            return found[0]
    return None
