"""`frcnn detect`: detection with no server."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path

from frcnn.model.errors import FrcnnError, ImageError, OptionError
from frcnn.model.imaging.decoding import find_images, read_picture
from frcnn.model.imaging.drawing import draw as draw_boxes
from frcnn.model.results import Options
from frcnn.model.stopwatch import Stopwatch
from frcnn.service.cli.flags import (
    AUTOMATIC,
    NOTHING_STATED,
    ModelFlag,
    OverrideFlags,
    RuntimeFlags,
)
from frcnn.weights.loading import load_detector

log = logging.getLogger(__name__)

USUAL = Options()


def detect(
    paths: list[Path],
    /,
    *,
    model: ModelFlag = None,
    draw: Path | None = None,
    score_threshold: float = USUAL.score_threshold,
    iou_threshold: float | None = None,
    max_detections: int = USUAL.max_detections,
    only: tuple[str, ...] = (),
    proposals: bool = False,
    tile: int | None = None,
    runtime: RuntimeFlags = AUTOMATIC,
    overrides: OverrideFlags = NOTHING_STATED,
) -> None:
    """Print the detections in images, one JSON line each, with no server.

    Args:
        paths: Images, or folders of them.
        draw: A folder for copies with the boxes drawn on.
        score_threshold: Report scores above this.
        iou_threshold: For NMS within a class. Default: the model's.
        max_detections: The most boxes to report for an image.
        only: Report this label only. Repeatable.
        proposals: Add the RPN's boxes.
        tile: Also search overlapping tiles of this many pixels.
    """
    options = Options(
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        max_detections=max_detections,
        labels=list(only),
        proposals=proposals,
        tile=tile,
    )
    files, failures = list(_files(paths)), 0
    detector = load_detector(model, overrides, runtime)
    detector.selection(options)
    for file in files:
        try:
            result = detector.run(file, options, Stopwatch())
        except (ImageError, OptionError, OSError) as error:
            log.error("%s: %s", file, error)
            failures += 1
            continue
        print(json.dumps({"file": str(file), **result.model_dump()}), flush=True)
        if draw:
            draw_boxes(read_picture(file).pixels, result).save(_unused(draw, file), quality=90)
    if failures:
        raise FrcnnError(f"{failures} of {len(files)} images failed")


def _files(paths: list[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.exists():
            raise FrcnnError(f"{path} does not exist")
        if not (found := find_images(path) if path.is_dir() else [path]):
            raise FrcnnError(f"{path} holds no images")
        yield from found


def _unused(folder: Path, image: Path) -> Path:
    """A name for a drawing that overwrites nothing, least of all the original."""
    folder.mkdir(parents=True, exist_ok=True)
    path, copies = folder / f"{image.stem}.jpg", 1
    while path.exists():
        copies += 1
        path = folder / f"{image.stem}-{copies}.jpg"
    return path
