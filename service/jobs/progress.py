"""What the person at the terminal sees of a job, and how they stop it."""

import logging
import signal
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Literal

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

log = logging.getLogger(__name__)

Fate = Literal["done", "failed", "skipped"]


class Progress:
    """Counts of images, pages and frames, with a bar if standard error is a terminal."""

    def __init__(self, bar: "tqdm[Any]"):
        self.counts: Counter[Fate] = Counter()
        self.failed_files: set[str] = set()
        self._bar = bar

    def count(self, fate: Fate, images: int = 1) -> None:
        """Count images that have been dealt with."""
        self.counts[fate] += images
        self._bar.update(images)

    def expect(self, more: int) -> None:
        """Add to the total, which counts each file as one until it is opened."""
        self._bar.total = (self._bar.total or 0) + more


@contextmanager
def showing_progress(files: int) -> Iterator[Progress]:
    """Show the bar and then, however the job ends, log the counts."""
    bar = tqdm(total=files, unit="image", disable=None, leave=False)
    progress = Progress(bar)
    try:
        with bar, nullcontext() if bar.disable else logging_redirect_tqdm():
            yield progress
    finally:
        counts = progress.counts
        log.info(
            "%d done, %d failed, %d skipped", counts["done"], counts["failed"], counts["skipped"]
        )


@contextmanager
def set_on_interrupt(event: threading.Event) -> Iterator[None]:
    """Have Ctrl-C tell the worker threads too. Or it would wait for a whole scene to be done."""

    def interrupt(*_: object) -> None:
        event.set()
        raise KeyboardInterrupt

    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
