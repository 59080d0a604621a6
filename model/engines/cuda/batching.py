"""Dynamic batching with no timer: a batch is whatever came while the last one ran."""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple


class _Entry[In](NamedTuple):
    key: Hashable
    item: In


class Batcher[In, Out]:
    """Runs one batch at a time, oldest item first. `run` may give an item an exception.

    A batch holds items of one key. Its size is a power of two, so that few shapes ever occur. All
    batches run on one thread, because cuDNN and cuBLAS set themselves up for each thread.
    """

    def __init__(self, run: Callable[[list[In]], Sequence[Out | Exception]], limit: int):
        self.limit = limit
        self._run = run
        self._waiting: dict[Future[Out], _Entry[In]] = {}
        self._lock = threading.Lock()
        self._thread = ThreadPoolExecutor(1, "frcnn-gpu")

    def submit(self, key: Hashable, item: In) -> Future[Out]:
        """Queue an item for a batch."""
        answer: Future[Out] = Future()
        with self._lock:
            self._waiting[answer] = _Entry(key, item)
        self._thread.submit(self._run_next)  # One turn for each item is always enough.
        return answer

    def _run_next(self) -> None:
        batch = self._take()
        if not batch:
            return
        try:
            results = self._run(list(batch.values()))
        except Exception as error:
            results = [error] * len(batch)
        for answer, result in zip(batch, results, strict=True):
            if isinstance(result, Exception):
                answer.set_exception(result)
            else:
                answer.set_result(result)

    def _take(self) -> dict[Future[Out], In]:
        with self._lock:
            if not self._waiting:
                return {}
            oldest = next(iter(self._waiting.values()))
            alike = [answer for answer, entry in self._waiting.items() if entry.key == oldest.key]
            size = _power_of_two_up_to(min(len(alike), self.limit))
            return {answer: self._waiting.pop(answer).item for answer in alike[:size]}


def _power_of_two_up_to(count: int) -> int:
    """Give the largest power of two that is at most `count`."""
    exponent = count.bit_length() - 1
    return 1 << exponent
