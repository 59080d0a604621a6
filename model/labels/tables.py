"""Class names in plain text and in tables."""

import csv
import io
import re
from collections.abc import Sequence

from frcnn.model.labels.names import spelling_key
from frcnn.model.labels.numbering import as_id, in_id_order

NAME_FIELDS = "displayname name classname labelname categoryname label class category".split()
NAME_FIELDS += ["names", "labels", "classes"]
"""What tools call the column or key that holds the name, best first."""
ID_FIELDS = "id classid labelid categoryid index idx".split()

_NUMBERED_LINE = re.compile(r"(\d+)(?:\s*[:,;=]\s*|[.)]?\s+|$)(.*)")
_NO_DELIMITER = "\x1f"
_REMARK = re.compile(r"#\s+\S|```")
_HEADER_LINE = re.compile(r"(class.?)?(id|index)\W+(class.?)?(name|label|class)", re.IGNORECASE)


def find_field(fields: Sequence[str], wanted: Sequence[str]) -> str | None:
    """The first wanted column or key that is among `fields`, as it is spelled there."""
    by_key = {spelling_key(field): field for field in fields}
    return next((by_key[key] for key in wanted if key in by_key), None)


def names_in_lines(lines: Sequence[str]) -> list[str]:
    """One name on each line, perhaps after its id; or one line of names with commas between."""
    lines = [line.strip() for line in lines if line.strip() and not _REMARK.match(line.strip())]
    if lines and _HEADER_LINE.fullmatch(lines[0]):
        del lines[0]
    matches = [_NUMBERED_LINE.fullmatch(line) for line in lines]
    pairs = [(int(match[1]), match[2].strip("'\"")) for match in matches if match]
    if len(pairs) == len(lines) and _are_numbered(pairs):
        return in_id_order(pairs)
    if len(lines) == 1:
        return [name for name in next(csv.reader(lines, skipinitialspace=True)) if name]
    return lines


def _are_numbered(pairs: list[tuple[int, str]]) -> bool:
    """Whether the numbers are ids. In "20 mph", or in "1 star" and "2 stars", they are not."""
    ids = {id_ for id_, _ in pairs}
    words = {name.removesuffix("s") for _, name in pairs}
    if not any(words) or len(ids) < len(pairs):
        return False
    return min(ids) == 0 or (min(ids) == 1 and (len(words) > 1 or len(pairs) == 1))


def names_in_table(text: str) -> list[str]:
    """The names in a CSV file: one row, one column, or a column beside the ids."""
    rows = _rows(text)
    if len(rows) == 1 and find_field(rows[0], ID_FIELDS) and find_field(rows[0], NAME_FIELDS):
        return []
    if len(rows) == 1 and (len(rows[0]) != 2 or as_id(rows[0][0]) is None):
        return [cell for cell in rows[0] if cell]
    for place, row in enumerate(rows):
        if any(as_id(cell) is not None for cell in row):
            break  # The data has begun, so there is no header.
        if find_field(row, NAME_FIELDS) and (place == 0 or len(row) > 1):
            return _under_header(row, rows[place + 1 :])
    return _without_header(rows)


def _rows(text: str) -> list[list[str]]:
    """The rows that hold anything, all of one length, without the empty columns."""
    text = re.sub(r"\Asep=.", "", text)  # Excel's hint.
    lines = [line for line in text.splitlines() if line.strip() and not _REMARK.match(line)]
    uses = {mark: sum(mark in line for line in lines) for mark in "\t;,"}
    delimiter = max(uses, key=lambda mark: uses[mark])
    if 2 * uses[delimiter] < len(lines):  # It is part of a name, in a table of one column.
        delimiter = _NO_DELIMITER
    reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True)
    rows = [[cell.strip() for cell in row] for row in reader if "".join(row).strip()]
    used = sorted({column for row in rows for column, cell in enumerate(row) if cell})
    if len(used) == 1 and all(len(row) > 1 and as_id("".join(row)) is not None for row in rows):
        raise ValueError("it has ids, but the column of names beside them is empty")
    return [[row[column] if column < len(row) else "" for column in used] for row in rows]


def _under_header(header: list[str], rows: list[list[str]]) -> list[str]:
    if not header[-1]:
        raise ValueError("a row is longer than its header. Put quotes around names with commas")
    columns = {title: [row[place] for row in rows] for place, title in enumerate(header)}
    numeric = [title for title, cells in columns.items() if _all_ids(cells)]
    worded = [title for title in header if title not in numeric]
    name_title = find_field(worded, NAME_FIELDS) or find_field(header, NAME_FIELDS)
    # A column called "label" or "class" may hold the ids, and pandas leaves theirs untitled.
    others = [title for title in numeric if title != name_title]
    id_title = find_field(header, ID_FIELDS) or find_field(others, [*NAME_FIELDS, ""])
    names = columns[name_title or ""]
    return names if id_title is None else in_id_order(zip(columns[id_title], names, strict=True))


def _without_header(rows: list[list[str]]) -> list[str]:
    columns = list(zip(*rows, strict=True))
    if len(columns) <= 1:
        return names_in_lines([row[0] for row in rows])
    numeric = [column for column in columns if _all_ids(column)]
    worded = [column for column in columns if not _all_ids(column)]
    if len(numeric) != 1 or len(worded) != 1:
        raise ValueError(
            "it needs one column of names and at most one of whole numbers, or else a header row "
            "with `id` and `name`"
        )
    return in_id_order(zip(numeric[0], worded[0], strict=True))


def _all_ids(cells: Sequence[str]) -> bool:
    return all(as_id(cell) is not None for cell in cells)
