"""Runs blocking jobs on a few threads, behind a bounded queue. It knows no torch and no HTTP."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial

from frcnn.model.stopwatch import Stopwatch

type Steps[T] = Generator[T | None, None, None]
"""Work that yields None wherever it can pause, and its result last."""

HUNG_SECONDS = 600
LARGE_JOB_BYTES = 200_000_000
"""Jobs that need more memory run one at a time. A 24-megapixel photograph needs less."""


class UnavailableError(Exception):
    """The work was not done, and may be sent again."""


@dataclass(frozen=True)
class Job[T]:
    """Work that has not begun, and what it will need."""

    steps: Steps[T]
    memory: int
    """The most bytes that it will hold."""
    long: bool = False
    """Whether it has so many steps that other jobs should get turns between them."""


class Worker:
    """One thread. Engines keep buffers for each thread, so each is warmed up on its own."""

    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1, "frcnn-worker")
        self._busy_since: float | None = None

    @property
    def hung(self) -> bool:
        """Whether one call has run for longer than any should."""
        since = self._busy_since
        return since is not None and time.monotonic() - since >= HUNG_SECONDS

    async def run[T](self, call: Callable[[], T]) -> T:
        """Make a call on the thread. A cancelled caller waits too, as the call holds memory."""
        running = asyncio.wrap_future(self.thread.submit(self._call, call))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            await asyncio.gather(running, return_exceptions=True)
            raise

    def _call[T](self, call: Callable[[], T]) -> T:
        self._busy_since = time.monotonic()
        try:
            return call()
        finally:
            self._busy_since = None


class Scheduler:
    """First come, first served. Large and long jobs wait for their memory without a worker."""

    def __init__(self, workers: int, queue_size: int, timeout: float):
        self._queue_size, self._timeout = queue_size, timeout
        self._workers = [Worker() for _ in range(workers)]
        self._idle = list(self._workers)
        self._turns = _Line(workers)
        self._large_jobs = _Line(1)
        self._long_jobs = _Line(workers)  # Each keeps its image while it is paused.

    @property
    def waiting(self) -> int:
        """How many jobs wait for a worker or for memory."""
        return self._turns.waiting + self._large_jobs.waiting + self._long_jobs.waiting

    @property
    def is_full(self) -> bool:
        """Whether the queue has no room for another job."""
        return self._turns.waiting >= self._queue_size

    @property
    def hung(self) -> bool:
        """Whether any worker is stuck."""
        return any(worker.hung for worker in self._workers)

    def on_each_worker(self, call: Callable[[], None]) -> None:
        """Make a call on each worker in turn, between its jobs. This blocks."""
        for worker in self._workers:
            worker.thread.submit(call).result()

    def check_room(self) -> None:
        """Refuse now what `run` would refuse, before any effort is spent on it."""
        if self.is_full:
            raise UnavailableError(f"the queue is full, at {self._queue_size} requests")

    async def run[T](self, plan: Callable[[], Job[T]], timed: Stopwatch) -> T:
        """Call `plan` on a worker, then run the job that it gives. Cancelling drops the rest."""
        self.check_room()
        async with self._turn(timed, self._timeout) as worker:
            job = await worker.run(plan)
            if job.memory <= LARGE_JOB_BYTES and not job.long:
                return await worker.run(partial(_finish, job.steps))

        line = self._large_jobs if job.memory > LARGE_JOB_BYTES else self._long_jobs
        if line.waiting >= self._queue_size:
            raise UnavailableError(f"{self._queue_size} large or tiled images are waiting already")
        async with line.place(timed, self._timeout, "memory for a large or tiled image"):
            with closing(job.steps):
                while True:
                    async with self._turn(timed, seconds=None) as worker:
                        result = await worker.run(lambda: next(job.steps))
                    if result is not None:
                        return result

    def close(self) -> None:
        """Let the threads end."""
        for worker in self._workers:
            worker.thread.shutdown(wait=False)

    @asynccontextmanager
    async def _turn(self, timed: Stopwatch, seconds: float | None) -> AsyncIterator[Worker]:
        async with self._turns.place(timed, seconds, "worker"):
            worker = self._idle.pop()
            try:
                yield worker
            finally:
                self._idle.append(worker)


class _Line:
    """A number of places, and a count of those who wait for one."""

    def __init__(self, places: int):
        self._places = asyncio.Semaphore(places)
        self.waiting = 0

    @asynccontextmanager
    async def place(
        self, timed: Stopwatch, seconds: float | None, what: str
    ) -> AsyncIterator[None]:
        self.waiting += 1
        try:
            with timed("queue"):
                async with asyncio.timeout(seconds):
                    await self._places.acquire()
        except TimeoutError:
            raise UnavailableError(f"no {what} was free within {seconds:g} s") from None
        finally:
            self.waiting -= 1
        try:
            yield
        finally:
            self._places.release()


def _finish[T](steps: Steps[T]) -> T:
    *_, result = steps
    assert result is not None
    return result
