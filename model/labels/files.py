"""Reading class names from the files that other tools keep them in."""

import csv
import json
import re
from pathlib import Path
from typing import Any

import yaml

from frcnn.model.labels.names import tidy
from frcnn.model.labels.numbering import as_id, in_id_order
from frcnn.model.labels.tables import (
    ID_FIELDS,
    NAME_FIELDS,
    find_field,
    names_in_lines,
    names_in_table,
)
from frcnn.model.text import read_text

SUFFIXES = (".txt", ".names", ".json", ".yaml", ".yml", ".csv", ".tsv", ".pbtxt")
LIST_KEYS = "names id2label categories thingclasses classnames classes labels".split()
"""Where Ultralytics, Transformers, COCO, Detectron2 and others keep the list in a larger file."""

_PBTXT_ITEM = re.compile(r"\bitem\s*:?\s*\{([^{}]*)")
_PBTXT_FIELD = re.compile(r"""(\w+)\s*:\s*(?:"([^"]*)"|'([^']*)'|(\d+))""")


def read_names(path: Path) -> list[str]:
    """A file's class names, in the order of their ids. A `ValueError` says what is wrong."""
    text, suffix = read_text(path), path.suffix.lower()
    try:
        if not text.strip():
            names = []
        elif suffix == ".json":
            names = _names_in_document(json.loads(text))
        elif suffix in (".yaml", ".yml"):
            names = _names_in_document(parse_yaml(text))
        elif suffix in (".csv", ".tsv"):
            names = names_in_table(text)
        elif _PBTXT_ITEM.search(text):
            names = _names_in_label_map(text)
        else:
            names = names_in_lines(text.splitlines())
    except (csv.Error, json.JSONDecodeError) as error:
        kind = "CSV" if isinstance(error, csv.Error) else "JSON"
        raise ValueError(f"it is not valid {kind}: {error}") from error
    if not names:
        raise ValueError("it holds no class names")
    return [tidy(name) for name in names]


def parse_yaml(text: str) -> Any:
    """A YAML document with every value left as text, so that a class may be called "no"."""
    try:
        return yaml.load(text.replace("\N{NO-BREAK SPACE}", " "), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"it is not valid YAML: {' '.join(str(error).split())}") from error


def _names_in_document(document: object) -> list[str]:
    if isinstance(document, list):
        if document and all(isinstance(item, dict) for item in document):
            return _names_in_records(document)
        return [_as_name(item) for item in document]
    if not isinstance(document, dict):
        raise ValueError("it should hold a list of names, or ids with their names")
    key = find_field(list(document), LIST_KEYS)
    if key and isinstance(document[key], list | dict):
        names = _names_in_document(document[key])
        if as_id(document.get("nc")) not in (None, len(names)):
            raise ValueError(f"it has {len(names)} names, but says nc: {document['nc']}")
        return names
    if all(as_id(id_) is not None for id_ in document):
        return in_id_order((id_, _as_name(name)) for id_, name in document.items())
    if all(as_id(id_) is not None for id_ in document.values()):
        return in_id_order((id_, name) for name, id_ in document.items())
    stray = next(id_ for id_ in document if as_id(id_) is None)
    raise ValueError(f"it has no list called `names`, and its key {stray!r} is not a class id")


def _names_in_label_map(text: str) -> list[str]:
    """The names in a label map of TensorFlow's Object Detection API."""
    text = re.sub(r"(?m)^\s*#.*", "", text)
    records = [
        {field: "".join(value) for field, *value in _PBTXT_FIELD.findall(item)}
        for item in _PBTXT_ITEM.findall(text)
    ]
    return _names_in_records(records)


def _names_in_records(records: list[dict[str, Any]]) -> list[str]:
    names = [_as_name(_field(record, NAME_FIELDS)) for record in records]
    ids = [_field(record, ID_FIELDS) for record in records]
    if all(id_ is None for id_ in ids):
        return names
    return in_id_order(zip(ids, names, strict=True))


def _field(record: dict[str, Any], wanted: list[str]) -> Any:
    key = find_field(list(record), wanted)
    return None if key is None else record[key]


def _as_name(value: object) -> str:
    if value is None:
        raise ValueError("a class has no name")
    if not isinstance(value, str | int):
        raise ValueError(f"{value!r:.60} is not a class name")
    return str(value)
