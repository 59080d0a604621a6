"""What a job finds in one image, page or frame, and how that looks as JSON and as CSV."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from frcnn.model.results import Result

CSV_COLUMNS = """image_id file page frame seconds width height
    label class_id score xmin ymin xmax ymax truncated""".split()
FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
"""A spreadsheet runs a cell that starts with one of these, or with its full-width form."""


class Place(NamedTuple):
    """Which image, page or frame a result is for."""

    file: str
    page: int | None = None
    frame: int | None = None
    seconds: float | None = None

    @property
    def key(self) -> str:
        """The same in every run of a job."""
        return json.dumps([self.file, self.page, self.frame])

    @property
    def is_whole_file(self) -> bool:
        """Whether the file holds this image and no other."""
        return self.page is None and self.frame is None

    def fields(self) -> dict[str, object]:
        """Those that apply, by name."""
        return {name: value for name, value in self._asdict().items() if value is not None}

    def __str__(self) -> str:
        if self.frame is not None:
            return f"{self.file}, frame {self.frame}"
        return self.file if self.page is None else f"{self.file}, page {self.page}"


class Record(NamedTuple):
    """A result, and what it is for."""

    place: Place
    result: Result

    def to_json(self) -> str:
        """One line, in ASCII, with no line end."""
        return json.dumps(self.place.fields() | self.result.model_dump())

    @classmethod
    def from_json(cls, line: str) -> Self:
        """The inverse of `to_json`."""
        fields = json.loads(line)
        place = Place(**{name: fields.pop(name, None) for name in Place._fields})
        return cls(place, Result.model_validate(fields))


def csv_header() -> bytes:
    """The column names, after the byte order mark without which Excel misreads UTF-8."""
    return (",".join(CSV_COLUMNS) + "\r\n").encode("utf-8-sig")


def csv_rows(image_id: int, record: Record) -> bytes:
    """A row for each detection. An image with none gets one row, with those columns empty."""
    result = record.result
    image = [image_id, *record.place, result.image.width, result.image.height]
    found: Sequence[Sequence[object]] = [
        [d.label, d.class_id, d.score, *d.box.corners] for d in result.detections
    ]
    nothing = [None] * (CSV_COLUMNS.index("truncated") - CSV_COLUMNS.index("label"))
    return _csv([*image, *cells, int(result.truncated)] for cells in found or [nothing])


def _csv(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    # All text is quoted, since some locales' spreadsheets also split cells at semicolons.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_inert(cell) for cell in row] for row in rows)
    return text.getvalue().encode(errors="backslashreplace")  # A file's name may not be UTF-8.


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
