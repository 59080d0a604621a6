"""A Pascal VOC folder: its annotation files, and the splits that they fall into."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from frcnn.model.data.folders import folded, holds, lines_of, parts_of, shared_start, with_suffix
from frcnn.model.data.listing import Listing, Notes, Splits
from frcnn.model.data.splits import TRAINING, by_split, split_of_folder, split_of_folders
from frcnn.model.data.voc import read_voc
from frcnn.model.data.voc_pairs import by_stem, own_folders, paired, stem_of
from frcnn.model.errors import DataError
from frcnn.model.imaging.folders import SUFFIXES

_VOC_START = rb"<annotation[\s>/]|<bndbox|\A\s*\Z"  # An empty file is a failed export, not a stray.


def voc_files(root: Path, files: Sequence[Path], notes: Notes) -> list[Path]:
    """The annotation files in a folder. Where it has `Annotations`, only those count."""
    found = [file for file in with_suffix(files, ".xml") if holds(file, _VOC_START, 4096)]
    folders = {file: file.relative_to(root).parts[:-1] for file in found}
    usual = {file for file in found if folders[file] and folded(folders[file][0]) == "annotations"}
    if not usual:
        return found
    kept = []
    for file in found:
        if file in usual or split_of_folders(folders[file]):
            kept.append(file)
        else:
            notes.add("Left out, annotations outside the Annotations folder", file)
    return kept


class VocFolder:
    """The annotations under a folder, each paired with its image."""

    def __init__(self, root: Path, annotations: Sequence[Path], files: Sequence[Path]):
        self.root, self.annotations, self.files = root, annotations, files
        self.images = with_suffix(files, *SUFFIXES)
        self.by_stem = by_stem(annotations)
        self.image_of = paired(annotations, self.images)

    def splits(self, notes: Notes) -> Splits:
        """The splits that the lists in `ImageSets` give, or else those that the folders do."""
        lists = self._split_lists()
        if not lists:
            groups = by_split((file, self._folders_of_pair(file)) for file in self.annotations)
            return {split: partial(self._read_files, own, notes) for split, own in groups.items()}
        splits: Splits = {split: partial(self.read_lists, own) for split, own in lists.items()}
        if lists.keys().isdisjoint(TRAINING):  # What no list holds back is there to be trained on.
            listed = {file for own in lists.values() for file in self._listed(own)}
            if rest := [file for file in self.annotations if file not in listed]:
                splits["train"] = partial(self._read_files, rest, notes)
        return splits

    def read_lists(self, lists: Sequence[Path]) -> Listing:
        """Read the images that split lists name."""
        listed = self._listed(lists)
        for file in listed:
            if file not in self.image_of:
                raise DataError(f"{lists[0]} lists {file.stem}, but there is no image for {file}")
        return read_voc([(file, self.image_of[file]) for file in listed])

    def _listed(self, lists: Sequence[Path]) -> list[Path]:
        files = [self._named_by(line, path) for path in lists for line in lines_of(path)]
        return list(dict.fromkeys(files))

    def _read_files(self, files: list[Path], notes: Notes) -> Listing:
        pairs = [(file, self.image_of[file]) for file in files if file in self.image_of]
        lonely = [file for file in files if file not in self.image_of]
        if not pairs:
            raise DataError(
                f"there is no image for {lonely[0]}. Name the folder that holds both the images "
                "and the annotations"
            )
        for file in lonely:
            notes.add("Left out, annotations with no image of their own", file)
        labelled, folders = set(self.image_of.values()), {image.parent for _, image in pairs}
        for image in self.images:
            if image.parent in folders and image not in labelled:
                notes.add("Left out, images with no annotation", image)
        return read_voc(pairs)

    def _folders_of_pair(self, file: Path) -> list[str]:
        both = (file, self.image_of.get(file, file))
        return [name for path in both for name in path.parent.relative_to(self.root).parts]

    def _split_lists(self) -> dict[str, list[Path]]:
        """The lists of each split. A VOCdevkit has one for each year."""
        homes = {file.parent.parent for file in self.annotations} | {self.root}
        homes |= {parent for home in homes for parent in home.parents}
        lists: dict[str, list[Path]] = {}
        for file in with_suffix(self.files, ".txt"):
            folder = file.parent.parent if folded(file.parent.name) == "main" else file.parent
            in_image_sets = folded(folder.name) == "imagesets" and folder.parent in homes
            split = split_of_folder(file.stem)
            if split and (in_image_sets or file.parent == self.root) and lines_of(file):
                lists.setdefault(split, []).append(file)
        return lists

    def _named_by(self, line: str, source: Path) -> Path:
        """The annotation that a line names. Columns are taken off its end until one matches."""
        ends = [len(line), *reversed([gap.start() for gap in re.finditer(r"[\s,;]+", line)])]
        for end in ends:
            *folders, name = parts_of(line[:end].strip("\"'")) or [""]
            if found := self.by_stem.get(stem_of(name)):
                break
        else:
            raise DataError(f"{source} lists {line!r}, which has no XML file under {self.root}")
        wanted = own_folders(folders)

        def rank(file: Path) -> tuple[int, int, bool, int]:
            own = own_folders(file.relative_to(self.root).parts[:-1])
            named_folders = shared_start(own[::-1], wanted[::-1])
            nearness_to_list = shared_start(file.parts, source.parts)
            return -named_folders, -nearness_to_list, file not in self.image_of, len(own)

        best, *others = sorted(found, key=rank)
        if others and rank(others[0]) == rank(best):
            raise DataError(f"{source} lists {line!r}, which may be {best} or {others[0]}")
        return best
