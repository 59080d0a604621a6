"""Dynamic batching with no timer: a batch is whatever came while the last one ran."""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

In = TypeVar("In")
Out = TypeVar("Out")


class Batcher(Generic[In, Out]):
    """Runs one batch at a time, on the thread of whichever caller has waited longest.

    A batch holds items of one key, and its size is a power of two up to `limit`.
    """

    def __init__(self, run: Callable[[list[In]], Sequence[Out]], limit: int):
        self._run, self._limit = run, limit
        self._queue: dict[Future[Out], tuple[Hashable, In]] = {}
        self._changed = threading.Condition()

    def __len__(self) -> int:
        """The items that are waiting or running."""
        return len(self._queue)

    def __call__(self, key: Hashable, item: In) -> Out:
        answer: Future[Out] = Future()
        with self._changed:
            self._queue[answer] = key, item
            self._changed.wait_for(lambda: answer.done() or next(iter(self._queue)) is answer)
            if answer.done():
                return answer.result()
            alike = [(future, x) for future, (k, x) in self._queue.items() if k == key]
        size = 1 << min(len(alike), self._limit).bit_length() - 1
        self._answer(dict(alike[:size]))
        return answer.result()

    def _answer(self, batch: dict[Future[Out], In]) -> None:
        try:
            for future, result in zip(batch, self._run(list(batch.values())), strict=True):
                future.set_result(result)
        except BaseException as error:
            for future in batch:
                future.set_exception(error)
        with self._changed:
            for future in batch:
                del self._queue[future]
            self._changed.notify_all()
