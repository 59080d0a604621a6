"""Work on several threads, with results in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

LOOK_AHEAD = 2
"""Items in hand for each thread: one that runs and one that waits, so that no thread idles."""


def map_in_order[Item, Answer](
    work: Callable[[Item], Answer], items: Iterable[Item], workers: int
) -> Generator[Answer, None, None]:
    """A lazy `map` on threads, which reads only a few items ahead of its caller.

    An error, whether from `work` or from `items`, is raised after all the answers before it.
    To go on past a bad item, have `work` return its error.
    """
    threads = ThreadPoolExecutor(workers, "frcnn")
    pending: deque[Future[Answer]] = deque()
    try:
        for future in _submit_each(threads, work, items):
            pending.append(future)
            while pending and (pending[0].done() or len(pending) >= LOOK_AHEAD * workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)


def _submit_each[Item, Answer](
    threads: ThreadPoolExecutor, work: Callable[[Item], Answer], items: Iterable[Item]
) -> Iterable[Future[Answer]]:
    """A future for each item. If reading the items fails, the last future holds that error."""
    try:
        for item in items:
            yield threads.submit(work, item)
    except Exception as error:
        failure: Future[Answer] = Future()
        failure.set_exception(error)
        yield failure
