"""The work on one image, page or frame. It runs on many threads, and writes nothing."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from frcnn.model.detector import Detector
from frcnn.model.errors import ImageError, OptionError
from frcnn.model.imaging.decoding import inspect_image, pages_of, read_picture
from frcnn.model.imaging.drawing import draw
from frcnn.model.imaging.limits import Limits
from frcnn.model.imaging.sources import ImageSource
from frcnn.model.results import Options, Result
from frcnn.model.stopwatch import Stopwatch
from frcnn.service.jobs.inputs import Source
from frcnn.service.jobs.pictures import jpeg_of
from frcnn.service.jobs.records import Place

INPUT_ERRORS = (ImageError, OptionError, OSError)
"""Those that fail one input and not the job."""
LARGE = 50_000_000
"""Pixels, or bytes of file. Larger images run one at a time, so many cost no more than one."""


class Task(NamedTuple):
    """An image to work on."""

    source: Source
    place: Place
    image: ImageSource
    is_large: bool = False


class Outcome(NamedTuple):
    """What became of a task."""

    source: Source
    place: Place
    result: Result
    drawing: Image.Image | bytes | None
    """A frame's pixels, or an image's JPEG."""
    still: bytes | None
    """A page or frame as a JPEG, with nothing drawn on it."""


class Failure(NamedTuple):
    """Why an input gave no result."""

    place: Place
    reason: str


@dataclass(frozen=True)
class Worker:
    """A detector, and what a job wants of it."""

    detector: Detector
    options: Options
    limits: Limits
    draws: bool
    makes_stills: bool
    stopping: threading.Event = field(default_factory=threading.Event)
    """Once it is set, an image is given up at its next tile."""
    _one_large: threading.Lock = field(default_factory=threading.Lock)

    def tasks_of(self, source: Source) -> Iterator[Task | Failure]:
        """A task for an image file, or for each page of a TIFF that has several."""
        path, place = Path(source.location), Place(source.name)
        try:
            data = path.read_bytes()
            header, pages = inspect_image(data, self.limits), pages_of(data)
        except INPUT_ERRORS as error:
            yield Failure(place, str(error))
            return
        is_large = max(header.width * header.height, len(data) // len(pages)) > LARGE
        if len(pages) > 1:
            for number, page in enumerate(pages):
                yield Task(source, place._replace(page=number), page, is_large)
        else:
            # A large file is read again when its turn comes, and not held while it waits.
            yield Task(source, place, path if is_large and path.is_file() else data, is_large)

    def attempt(self, task: Task | Failure) -> Outcome | Failure:
        """`run`, with a bad input's error as the answer."""
        if isinstance(task, Failure):
            return task
        try:
            with self._one_large if task.is_large else nullcontext():
                return self.run(task)
        except INPUT_ERRORS as error:
            return Failure(task.place, str(error))

    def run(self, task: Task, known: Result | None = None) -> Outcome:
        """Detect, unless the result is known already, and make the pictures that are wanted."""
        result = known or self._detect(task.image)
        wants_still = self.makes_stills and not task.place.is_whole_file and not known
        drawing: Image.Image | bytes | None = None
        still = None
        if self.draws or wants_still:
            pixels = read_picture(task.image, None, self.limits, self.options.value_range).pixels
            still = jpeg_of(pixels) if wants_still else None
            if self.draws:
                drawn = draw(pixels, result, in_place=True)
                drawing = drawn if task.source.is_video else jpeg_of(drawn)
        return Outcome(task.source, task.place, result, drawing, still)

    def _detect(self, image: ImageSource) -> Result:
        steps = self.detector.steps(image, self.options, Stopwatch(), self.limits)
        while not self.stopping.is_set():
            if result := next(steps):
                return result
        raise CancelledError
