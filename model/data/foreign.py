"""Recognising the exports that are not read, to say which one to choose instead."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from frcnn.model.data.folders import holds, with_suffix

SNIFFED_FILES, SNIFFED_BYTES = 20, 1 << 16
"""An export shows what it is in its first few files, and near their start."""


class Export(NamedTuple):
    """Another tool's format, how its files can be told, and what to do."""

    name: str
    suffixes: str
    pattern: bytes
    advice: str


_CONVERT = "Convert it to COCO JSON, Pascal VOC or YOLO"
EXPORTS = (
    Export("a failed export, as it is empty", ".json .yaml .yml", rb"\A\s*\Z", "Export it again"),
    Export(
        "labelme's JSON", ".json", rb'"shapes"\s*:', "Convert it with labelme's labelme2coco.py"
    ),
    Export("CVAT's own XML", ".xml", rb"<annotations>.*<(image|track) ", "Export it as COCO 1.0"),
    Export(
        "Label Studio's JSON",
        ".json",
        rb'"(rectanglelabels|polygonlabels|from_name|annotation_id)"',
        "Export it as COCO, with its images",
    ),
    Export("VIA's own format", ".json .csv", rb"shape_attributes", "Export it as COCO"),
    Export("Create ML's JSON", ".json", rb'"coordinates"\s*:\s*\{', "Export it as COCO JSON"),
    Export("Supervisely's JSON", ".json", rb'"classTitle"', "Export it as COCO"),
    Export("Datumaro's JSON", ".json", rb'"items"\s*:.*"label_id"', "Export it as COCO 1.0"),
    Export(
        "FiftyOne's own format",
        ".json",
        rb'"bounding_box"\s*:\s*\[',
        "Export it as a COCODetectionDataset",
    ),
    Export("Labelbox's export", ".json .ndjson", rb'"data_row"\s*:', _CONVERT),
    Export(
        "a list of detections",
        ".json .jsonl",
        rb'\A\W*("file".*"detections"|"(image_id|category_id|bbox|score)")',
        "Name the file of true boxes, which has images, annotations and categories",
    ),
    Export("a table of boxes", ".csv .tsv", rb"x_?min|bbox|\bx1\b|(,[\d.]+){4},", _CONVERT),
    Export("TensorFlow's records", ".tfrecord .record .tfrecords", rb"", _CONVERT),
    Export("Parquet tables", ".parquet", rb"", _CONVERT),
    Export("KITTI's labels", ".txt", rb"\A[a-z_]+( -?[\d.]+){14}", _CONVERT),
    Export("DOTA's labels", ".txt", rb"(\A|\n)([\d.]+ ){8}[a-z]", _CONVERT),
    Export("a Keras YOLO list", ".txt", rb"\.(jpe?g|png) \d+,\d+,\d+,\d+,\d", _CONVERT),
    Export(
        "YOLO's labels",
        ".txt",
        rb"\A\W*\d+( [01]?\.\d+){4}",
        "Name the folder that holds them, their images, and a data.yaml or classes.txt",
    ),
    Export("one Pascal VOC annotation", ".xml", rb"<annotation[\s>]", "Name its folder"),
    Export("an archive", ".zip .tar .gz .tgz .7z .rar", rb"", "Unpack it first"),
)


def foreign_export(files: Sequence[Path]) -> str | None:
    """A sentence on what these files look like and what to do, if they are a known export."""
    for export in EXPORTS:
        for file in with_suffix(files, *export.suffixes.split())[:SNIFFED_FILES]:
            if holds(file, export.pattern, SNIFFED_BYTES):
                return f"{file} looks like {export.name}. {export.advice}"
    return None
