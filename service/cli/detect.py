"""`frcnn detect`: detection with no server."""

from pathlib import Path

from pydantic import PositiveFloat, PositiveInt

from frcnn.model.detector import Detector
from frcnn.model.imaging.limits import Limits
from frcnn.model.results import Options
from frcnn.service.cli.flags import (
    AUTOMATIC,
    NOTHING_STATED,
    ModelFlag,
    OverrideFlags,
    RuntimeFlags,
)
from frcnn.service.jobs.request import Request, run_job
from frcnn.service.process import prepare_to_serve
from frcnn.service.settings import MEGA, Settings
from frcnn.weights.loading import load_detector

USUAL = Options()
MAX_MEGAPIXELS = 500
"""It takes a Sentinel-2 scene, which has 121, and a phone's largest photograph, with 200."""
MAX_TILES = 10_000
"""It takes the largest image in tiles of 320 pixels."""


def detect(
    paths: list[str],
    /,
    *,
    model: ModelFlag = None,
    out: Path | None = None,
    draw: Path | None = None,
    every: PositiveInt = 1,
    score_threshold: float = USUAL.score_threshold,
    iou_threshold: float | None = None,
    max_detections: int = USUAL.max_detections,
    only: tuple[str, ...] = (),
    proposals: bool = False,
    tile: int | None = None,
    value_min: float | None = None,
    value_max: float | None = None,
    max_megapixels: PositiveFloat = MAX_MEGAPIXELS,
    max_tiles: PositiveInt = MAX_TILES,
    workers: PositiveInt | None = None,
    runtime: RuntimeFlags = AUTOMATIC,
    overrides: OverrideFlags = NOTHING_STATED,
) -> None:
    """Detect in images and video with no server, and print a JSON line for each image or frame.

    Args:
        paths: Images, folders of images, video files or stream URLs.
        out: Write to a .jsonl, .csv or (COCO) .json file. The same command resumes a stopped job.
        draw: A folder for copies with the boxes drawn on.
        every: Take one video frame in this many.
        score_threshold: Report scores above this.
        iou_threshold: For NMS within a class. Default: the model's.
        max_detections: The most boxes to report for an image.
        only: Report this label only. Repeatable.
        proposals: Add the RPN's boxes.
        tile: Also search overlapping tiles of this many pixels.
        value_min: The stored pixel value that is black. Default: found from the image.
        value_max: The stored pixel value that is white. Default: found from the image.
        max_megapixels: The largest image.
        max_tiles: The most tiles for an image.
        workers: Images in the pipeline at once. Default: as many as the server has.
    """
    options = Options(
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        max_detections=max_detections,
        labels=list(only),
        proposals=proposals,
        tile=tile,
        value_min=value_min,
        value_max=value_max,
    )
    limits = Limits(max_pixels=round(max_megapixels * MEGA), max_tiles=max_tiles)
    request = Request(
        paths=paths,
        model=model,
        options=options,
        limits=limits,
        every=every,
        out=out,
        drawings=draw,
    )

    def load() -> tuple[Detector, int]:
        detector, settings = load_detector(model, overrides, runtime), Settings(workers=workers)
        prepare_to_serve(detector.engine, settings, always_busy=True)
        return detector, settings.workers_for(detector.engine)

    run_job(request, load)
