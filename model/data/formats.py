"""Telling from a path which dataset is meant, and reading the right split of it."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from frcnn.model.data.assembly import assemble
from frcnn.model.data.coco import coco_splits, is_coco, read_coco
from frcnn.model.data.dataset import Dataset
from frcnn.model.data.folders import dataset_files, folded, with_suffix
from frcnn.model.data.foreign import foreign_export
from frcnn.model.data.listing import Listing, Notes, Splits
from frcnn.model.data.splits import SCORING, WHOLE
from frcnn.model.data.voc_folder import VocFolder, voc_files
from frcnn.model.data.yolo_folder import YoloConfig, yolo_list, yolo_splits
from frcnn.model.errors import DataError
from frcnn.model.imaging.folders import SUFFIXES

log = logging.getLogger(__name__)


def read_dataset(path: Path, prefer: Sequence[str] = SCORING) -> Dataset:
    """Read a dataset or, if it has several splits, the first of `prefer` that it has."""
    source = Source(path)
    return source.read(source.choose(prefer))


class Source:
    """A COCO, Pascal VOC or YOLO dataset on disk, whose splits can be read one at a time."""

    def __init__(self, path: Path):
        if not path.exists():
            raise DataError(f"{path} does not exist")
        self.path, self._notes = path, Notes()
        find = _splits_of_folder if path.is_dir() else _splits_of_file
        self.splits = find(path, self._notes)

    def choose(self, prefer: Sequence[str]) -> str:
        """The first split of `prefer` that the dataset has, or else its only one."""
        for split in prefer:
            if split in self.splits:
                return split
        if len(self.splits) == 1:
            return next(iter(self.splits))
        raise self._lacks(prefer[0])

    def read(self, split: str) -> Dataset:
        """Read a split, and log what was read and what was left out."""
        if split not in self.splits:
            raise self._lacks(split)
        where = f"{self.path}" if split == WHOLE else f"the {split} split of {self.path}"
        listing = self.splits[split]()
        dataset = assemble(listing, self._notes) if listing.entries else Dataset([], [])
        boxes = sum(len(sample.boxes) for sample in dataset.samples)
        if not boxes:
            others = ", ".join(name for name in self.splits if name != split)
            hint = f". The other splits are {others}" if others else ""
            raise DataError(f"{where} has no labelled boxes{hint}")
        counts = len(dataset.samples), boxes, len(dataset.categories)
        log.info("Read %s as %s: %d images, %d boxes, %d classes", where, listing.format, *counts)
        if crowds := sum(int(sample.crowd.sum()) for sample in dataset.samples):
            log.info("Not counted for or against a model, crowds and difficult objects: %d", crowds)
        for line in self._notes.lines():
            log.info("%s", line)
        self._notes.cases.clear()
        return dataset

    def _lacks(self, split: str) -> DataError:
        if list(self.splits) == [WHOLE]:
            return DataError(f"{self.path} is not divided into splits")
        return DataError(f"{self.path} has no {split} split, only {', '.join(self.splits)}")


def _splits_of_file(path: Path, notes: Notes) -> Splits:
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        if splits := YoloConfig(path, notes).splits():
            return splits
        return _splits_of_folder(path.parent, notes)
    if not is_coco(path) and (advice := foreign_export([path])):
        raise DataError(advice)
    return {WHOLE: partial(_read_list if suffix == ".txt" else read_coco, path, notes)}


def _read_list(path: Path, notes: Notes) -> Listing:
    """A list of the images in one split, of a VOC folder or else of a YOLO one."""
    image_sets = [folder for folder in path.resolve().parents if folded(folder.name) == "imagesets"]
    root = image_sets[0].parent if image_sets else path.parent
    files = dataset_files(root, notes)
    if annotations := voc_files(root, files, notes):
        return VocFolder(root, annotations, files).read_lists([path])
    return yolo_list(path, files, notes)


def _splits_of_folder(root: Path, notes: Notes) -> Splits:
    if (beside := Path(f"{root.resolve()}.json")).is_file() and is_coco(beside):
        return {WHOLE: partial(read_coco, beside, notes)}
    files = dataset_files(root, notes)
    annotations = voc_files(root, files, notes)
    voc = VocFolder(root, annotations, files).splits(notes) if annotations else {}
    if 2 * len(annotations) > len(with_suffix(files, *SUFFIXES)):  # Or else they may be strays.
        if WHOLE in voc:
            # A folder that was converted in place is read in the format that has its splits.
            with suppress(DataError):
                if len(converted := _coco_or_yolo(root, files, notes)) > 1:
                    return converted
        return voc
    if splits := _coco_or_yolo(root, files, notes) or voc:
        return splits
    raise DataError(
        foreign_export(files)
        or f"{root} holds no COCO JSON file, Pascal VOC annotations or YOLO labels"
    )


def _coco_or_yolo(root: Path, files: Sequence[Path], notes: Notes) -> Splits:
    return coco_splits(root, files, notes) or yolo_splits(root, files, notes)
