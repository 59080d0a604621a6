"""A running service: one detector, and all that stands between it and the routes."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from typing import Annotated, TypeVar

from fastapi import Depends, Request

from frcnn.model.detector import Detector
from frcnn.model.imaging.decoding import HUGE_PIXELS, open_image
from frcnn.model.imaging.limits import Limits
from frcnn.model.results import Options, Result
from frcnn.model.stopwatch import Stopwatch
from frcnn.service.http.uploads import Upload, Uploads
from frcnn.service.metrics import Metrics
from frcnn.service.scheduler import Scheduler, UnavailableError
from frcnn.service.settings import MEGA, Settings

T = TypeVar("T")


class Service:
    """Takes a request from admission to its answer."""

    def __init__(self, detector: Detector, settings: Settings, metrics: Metrics):
        self.detector, self.metrics = detector, metrics
        workers = settings.workers_for(detector.engine)
        self.scheduler = Scheduler(
            detector.warm_up, workers, settings.queue_size, settings.queue_timeout
        )
        self.limits = Limits(int(settings.max_megapixels * MEGA))
        self.ready = self.accepting = True
        self.open_requests = 0
        self._uploads = Uploads(settings)
        self._one_huge_image = threading.Lock()
        metrics.queue_depth.set_function(lambda: self.scheduler.waiting)

    def check_room(self) -> None:
        """Refuse work that the service could not take now."""
        if not self.accepting:
            raise UnavailableError("the service is shutting down")
        self.scheduler.check_room()

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[Upload]:
        """Read a request's body, if there is room for its work."""
        self.check_room()
        self.open_requests += 1
        try:
            async with self._uploads.read(request) as upload:
                yield upload
        finally:
            self.open_requests -= 1

    async def run(self, request: Request, job: Callable[[Stopwatch], T]) -> T:
        """Run a job on a worker. Its stage times go to the metrics and to `Server-Timing`."""
        timed, queued_at = Stopwatch(), time.perf_counter()

        def timed_job() -> T:
            timed.seconds["queue"] = time.perf_counter() - queued_at
            return job(timed)

        # The body has been read, so the only message still to come is the client's leaving.
        gone = asyncio.ensure_future(request.receive())
        try:
            answer = await self.scheduler.run(timed_job, gone.done)
        finally:
            gone.cancel()
        self.metrics.observe(timed)
        request.state.timed = timed
        return answer

    @contextmanager
    def memory_for(self, image: bytes) -> Iterator[None]:
        """Check an image's size from its header. Huge ones take turns, which bounds memory."""
        width, height = open_image(image, self.limits).size
        with self._one_huge_image if width * height > HUGE_PIXELS else nullcontext():
            yield

    def detect(self, image: bytes, options: Options, timed: Stopwatch) -> Result:
        """Blocking: for use inside a job."""
        with self.memory_for(image):
            return self.detector.run(image, options, timed, self.limits)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
