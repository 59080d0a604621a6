"""Runs blocking jobs on a few threads, behind a bounded queue. It knows no torch and no HTTP."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from frcnn.model.errors import FrcnnError

log = logging.getLogger(__name__)

T = TypeVar("T")
HUNG_SECONDS = 600


class UnavailableError(Exception):
    """The work was not run, and may be sent again."""


class AbandonedError(Exception):
    """The caller left before its turn came."""


class Scheduler:
    """First come, first served. `probe` is a small job that succeeds while the engine lives."""

    def __init__(self, probe: Callable[[], None], workers: int, queue_size: int, timeout: float):
        self._probe, self._workers = probe, workers
        self._queue_size, self._timeout = queue_size, timeout
        self._threads = ThreadPoolExecutor(workers, "frcnn-worker")
        self._slots = asyncio.Semaphore(workers)
        self._started: list[float] = []
        self._dead = False
        self.waiting = 0

    @property
    def alive(self) -> bool:
        """False once the engine has failed its probe, or while a job is hung."""
        now = time.monotonic()
        return not self._dead and all(now - start < HUNG_SECONDS for start in self._started)

    async def warm_up(self) -> None:
        """Run the probe once on every thread."""
        everyone = threading.Barrier(self._workers)

        def warm() -> None:
            everyone.wait()
            self._probe()

        jobs = [asyncio.wrap_future(self._threads.submit(warm)) for _ in range(self._workers)]
        await asyncio.gather(*jobs)

    def check_room(self) -> None:
        """Refuse now what `run` would refuse, before any effort is spent on it."""
        if self.waiting >= self._queue_size:
            raise UnavailableError(f"the queue is full, at {self._queue_size} requests")

    async def run(self, job: Callable[[], T], abandoned: Callable[[], bool]) -> T:
        """Wait for a thread, then run `job` unless its caller has gone."""
        await self._take_slot()
        self._started.append(start := time.monotonic())
        try:
            if abandoned():
                raise AbandonedError
            return await asyncio.wrap_future(self._threads.submit(self._guarded, job))
        finally:
            self._started.remove(start)
            self._slots.release()

    def close(self) -> None:
        """Let the threads end."""
        self._threads.shutdown()

    async def _take_slot(self) -> None:
        self.check_room()
        self.waiting += 1
        try:
            async with asyncio.timeout(self._timeout):
                await self._slots.acquire()
        except TimeoutError:
            raise UnavailableError(f"no worker was free within {self._timeout:g} s") from None
        finally:
            self.waiting -= 1

    def _guarded(self, job: Callable[[], T]) -> T:
        """After an unexpected error, find out whether the job or the engine was at fault."""
        try:
            result = job()
        except FrcnnError:
            raise
        except Exception:
            try:
                self._probe()
            except Exception:
                log.exception("The engine is dead")
                self._dead = True
            raise
        self._dead = False
        return result
