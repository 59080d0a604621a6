"""A running service: its models, and all that stands between them and the routes."""

import io
from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Request

from frcnn.model.detector import Detector
from frcnn.model.imaging.decoding import inspect_image, read_picture
from frcnn.model.imaging.drawing import draw
from frcnn.model.imaging.limits import Limits
from frcnn.model.results import Options, Result
from frcnn.model.stopwatch import Stopwatch
from frcnn.service.http.gate import Gate
from frcnn.service.metrics import Metrics
from frcnn.service.models import ModelSet, ServedModel
from frcnn.service.scheduler import Job, Scheduler, Steps
from frcnn.service.settings import MEGA, Settings

JPEG_QUALITY = 90


class Service:
    """Making one warms its models up. All of them share the gate, the queue and the workers."""

    def __init__(self, models: ModelSet, settings: Settings):
        self.models, self.settings = models, settings
        self.limits = Limits(max_pixels=int(settings.max_megapixels * MEGA))
        self.scheduler = Scheduler(
            settings.workers_for(models.engine), settings.queue_size, settings.queue_timeout
        )
        self.gate = Gate(settings, self.scheduler)
        self.metrics = Metrics()
        self.metrics.queue_depth.set_function(lambda: self.scheduler.waiting)
        self.ready = True
        """False once the service has been told to stop."""
        for model in models.served.values():
            self._warm_up(model.detector)

    @property
    def alive(self) -> bool:
        """False while an engine is dead or a worker is stuck."""
        dead = any(model.dead for model in self.models.served.values())
        return not dead and not self.scheduler.hung

    def reload(self) -> None:
        """Read the models again while requests go on. This blocks, so give it its own thread."""
        self.models.reload(self._warm_up)

    def task(self, request: Request, model: str | None) -> "Task":
        """Settle which version of which model will answer a request."""
        return Task(self, request, self.models.pick(model))

    def _warm_up(self, detector: Detector) -> None:
        self.scheduler.on_each_worker(detector.warm_up)


class Task:
    """One request's work on one version of a model."""

    def __init__(self, service: Service, request: Request, model: ServedModel):
        self._service, self._request, self.model = service, request, model
        self.timed = Stopwatch()
        request.state.model, request.state.version = model.name, model.version

    async def run[T](self, plan: Callable[[], Job[T]]) -> T:
        """Call `plan` on a worker, and run its job. The stage times go to metrics and headers."""
        answer = await self._service.scheduler.run(plan, self.timed)
        self._service.metrics.observe(self.model.name, self.timed)
        self._request.state.timed = self.timed
        return answer

    def detection(self, image: bytes, options: Options) -> Job[Result]:
        """The job of finding the objects in an image. Only its header is read now."""
        header = inspect_image(image, self._service.limits)
        memory = self.model.detector.memory_for(header, options)
        return Job(self._detect(image, options), memory, long=options.tile is not None)

    def drawing(self, image: bytes, options: Options) -> Job[bytes]:
        """As `detection`, but the job gives a JPEG with the boxes drawn on."""
        header = inspect_image(image, self._service.limits)
        memory = max(header.memory, self.model.detector.memory_for(header, options))
        return Job(self._draw(image, options), memory, long=options.tile is not None)

    def _detect(self, image: bytes, options: Options) -> Steps[Result]:
        with self.model.watched():
            yield from self.model.detector.steps(image, options, self.timed, self._service.limits)

    def _draw(self, image: bytes, options: Options) -> Steps[bytes]:
        result = None
        # No score is above 1. The page asks for that to get the picture as the model sees it.
        if options.score_threshold < 1 or options.proposals:
            for step in self._detect(image, options):
                result = step
                yield None
        with self.timed("draw"):
            canvas = read_picture(image, None, self._service.limits, options.value_range).pixels
            if result:
                canvas = draw(canvas, result, in_place=True)
            jpeg = io.BytesIO()
            canvas.save(jpeg, "JPEG", quality=JPEG_QUALITY, comment="")  # Not the source's comment.
        yield jpeg.getvalue()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
