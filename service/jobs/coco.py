"""A job's records as a COCO dataset, for a labelling tool to import."""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from frcnn.model.cache import replacing
from frcnn.model.spec import Category
from frcnn.service.jobs.inputs import common_folder
from frcnn.service.jobs.journal import Journal
from frcnn.service.jobs.outputs import Output, changed
from frcnn.service.jobs.records import Record
from frcnn.weights.download import sha256_of

log = logging.getLogger(__name__)


class CocoFile(Output):
    """One JSON document, which is written whole when the job stops."""

    def __init__(
        self, path: Path, journal: Journal, categories: Sequence[Category], folders: Sequence[Path]
    ):
        """`folders` are those that hold the job's image files."""
        self._path, self._journal = path, journal
        self._categories, self._folders = categories, folders
        self.stills = path.with_name(f"{path.stem}-frames")
        if path.exists() and path.stat().st_size and not journal.recall("version", sha256_of(path)):
            raise changed(path)
        journal.note("job", "closed", path.exists())

    def add(self, record: Record) -> None:
        self._journal.add(record)

    def close(self) -> None:
        files = (self._file_of(record) for _, record in self._journal.records())
        root = common_folder({*self._folders, *(f.parent for f in files)} or [self._path.parent])
        with replacing(self._path) as scratch:
            with scratch.open("w", encoding="ascii") as file:
                file.write('{"info": {"description": "Detections by frcnn"}, "licenses": []')
                _write_list(file, "categories", (c.model_dump() for c in self._categories))
                _write_list(file, "images", self._images(root))
                _write_list(file, "annotations", self._annotations())
                file.write("}\n")
            self._journal.note("version", sha256_of(scratch), True)
        self._journal.note("job", "closed", True)
        log.info("The file names in %s are relative to %s", self._path, root)

    def _file_of(self, record: Record) -> Path:
        return Path(self._journal.recall("still", record.place.key) or record.place.file)

    def _images(self, root: str) -> Iterator[dict[str, object]]:
        for image_id, record in self._journal.records():
            name = Path(os.path.relpath(self._file_of(record), root)).as_posix()
            image = {"id": image_id, "file_name": name, **record.result.image.model_dump()}
            yield image if record.place.is_whole_file else image | record.place.fields()

    def _annotations(self) -> Iterator[dict[str, object]]:
        records = self._journal.records()
        pairs = ((i, found) for i, record in records for found in record.result.detections)
        for number, (image_id, found) in enumerate(pairs, 1):
            xmin, ymin, xmax, ymax = found.box.corners
            width, height = round(xmax - xmin, 2), round(ymax - ymin, 2)
            yield {
                "id": number,
                "image_id": image_id,
                "category_id": found.class_id,
                "bbox": [xmin, ymin, width, height],
                "area": round(width * height, 2),
                "iscrowd": 0,
                "segmentation": [],
                "score": found.score,
            }


def _write_list(file: TextIO, name: str, entries: Iterable[dict[str, object]]) -> None:
    """Write a member an entry at a time, so that memory does not grow with the job."""
    file.write(f',\n"{name}": [')
    for index, entry in enumerate(entries):
        file.write(f"{',' if index else ''}\n{json.dumps(entry)}")
    file.write("\n]")
