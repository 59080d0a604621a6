"""The service's own routes."""

import io
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from frcnn.model.imaging.decoding import read_picture
from frcnn.model.imaging.drawing import draw
from frcnn.model.results import Options, Result
from frcnn.model.stopwatch import Stopwatch
from frcnn.service.http.auth import require_key
from frcnn.service.http.openapi import BINARY, CAUSES, content, problems, request_body
from frcnn.service.http.schemas import Base64Image, Health, ImageUpload, ModelInfo
from frcnn.service.http.uploads import from_base64
from frcnn.service.scheduler import UnavailableError
from frcnn.service.state import Service, TheService

T = TypeVar("T")
QueryOptions = Annotated[Options, Query()]
TAKES_AN_IMAGE: dict[str, Any] = {
    "tags": ["detection"],
    "openapi_extra": request_body(
        {
            "multipart/form-data": content(ImageUpload),
            "application/octet-stream": BINARY,
            "application/json": content(Base64Image),
        }
    ),
}

router = APIRouter(dependencies=[Depends(require_key)], responses=problems(401))
probes = APIRouter(tags=["operations"], responses=problems(503))


@router.post("/detect", responses=problems(*CAUSES), **TAKES_AN_IMAGE)
async def detect(request: Request, options: QueryOptions, service: TheService) -> Result:
    """Find the objects in one image: a multipart file, the raw body, or base64 in JSON."""
    return await _answer(request, options, service, service.detect)


@router.post(
    "/draw",
    response_class=Response,
    responses={200: {"content": {"image/jpeg": BINARY}}, **problems(*CAUSES)},
    **TAKES_AN_IMAGE,
)
async def draw_detections(request: Request, options: QueryOptions, service: TheService) -> Response:
    """As `/detect`, but answer with the image and its boxes, as a JPEG."""

    def drawn(image: bytes, options: Options, timed: Stopwatch) -> bytes:
        result, jpeg = service.detect(image, options, timed), io.BytesIO()
        with service.memory_for(image), timed("draw"):
            canvas = draw(read_picture(image, limits=service.limits).pixels, result)
            canvas.save(jpeg, "JPEG", quality=90)
        return jpeg.getvalue()

    return Response(await _answer(request, options, service, drawn), media_type="image/jpeg")


async def _answer(
    request: Request,
    options: Options,
    service: Service,
    work: Callable[[bytes, Options, Stopwatch], T],
) -> T:
    service.detector.selection(options)  # An unknown label is refused before the upload.
    async with service.admit(request) as upload:
        if misplaced := sorted(upload.fields.keys() & Options.model_fields):
            raise HTTPException(422, f"{misplaced[0]} belongs in the query string, not the form")

        def job(timed: Stopwatch) -> T:
            body = upload.as_json(Base64Image)
            return work(from_base64(body.image) if body else upload.data, options, timed)

        return await service.run(request, job)


@router.get("/model", tags=["detection"])
async def get_model(service: TheService) -> ModelInfo:
    """The model's labels and spec, and what runs it."""
    detector, engine = service.detector, service.detector.engine
    return ModelInfo(
        name=detector.name,
        device=str(engine.device),
        engine=engine.name,
        precision=engine.precision,
        labels=[category.name for category in detector.spec.categories],
        assumed=list(detector.assumed),
        spec=detector.spec,
    )


@router.get(
    "/metrics",
    tags=["operations"],
    response_class=Response,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
async def get_metrics(service: TheService) -> Response:
    """Prometheus metrics."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@probes.get("/healthz")
async def check_health(service: TheService) -> Health:
    """Whether the process and its engine are alive. Restart the service if not."""
    if not service.scheduler.alive:
        raise UnavailableError("the engine has stopped working")
    return Health(status="ok")


@probes.get("/readyz")
async def check_ready(service: TheService) -> Health:
    """Whether the service is warm and taking work."""
    if not service.ready:
        raise UnavailableError("the service is shutting down")
    return await check_health(service)
