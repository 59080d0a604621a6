"""The service's own routes."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from frcnn.model.results import Options, Result
from frcnn.service.http.auth import KEY_SCHEMES
from frcnn.service.http.gate import GatedRoute
from frcnn.service.http.openapi import BINARY, CAUSES, content, problems, request_body
from frcnn.service.http.schemas import (
    Base64Image,
    DetectQuery,
    Health,
    ImageUpload,
    LoadFailure,
    ModelChoice,
    ModelInfo,
    ModelList,
    ModelSummary,
)
from frcnn.service.http.service import Service, Task, TheService
from frcnn.service.http.wrappings import unwrap
from frcnn.service.models import ServedModel
from frcnn.service.scheduler import Job, UnavailableError

TheQuery = Annotated[DetectQuery, Query()]
JPEG, BYTES = "image/jpeg", "application/octet-stream"
TAKES_AN_IMAGE: dict[str, Any] = {
    "tags": ["detection"],
    "openapi_extra": request_body(
        {
            "multipart/form-data": content(ImageUpload),
            BYTES: BINARY,
            "application/json": content(Base64Image),
        }
    ),
}

router = APIRouter(route_class=GatedRoute, dependencies=KEY_SCHEMES, responses=problems(401))
probes = APIRouter(tags=["operations"], responses=problems(503))


@router.post("/detect", responses=problems(*CAUSES), **TAKES_AN_IMAGE)
async def detect(request: Request, query: TheQuery, service: TheService) -> Result:
    """Find the objects in one image: a multipart file, the raw body, or base64 in JSON."""
    return await _answer(request, query, service, Task.detection)


@router.post(
    "/draw",
    response_class=Response,
    # Some client generators know no image types, so the same bytes are offered as plain bytes too.
    responses={200: {"content": {JPEG: BINARY, BYTES: BINARY}}, **problems(*CAUSES)},
    **TAKES_AN_IMAGE,
)
async def draw_detections(request: Request, query: TheQuery, service: TheService) -> Response:
    """As `/detect`, but answer with the image and its boxes, as a JPEG."""
    jpeg = await _answer(request, query, service, Task.drawing)
    return Response(jpeg, media_type=BYTES if request.headers.get("accept") == BYTES else JPEG)


async def _answer[T](
    request: Request,
    query: DetectQuery,
    service: Service,
    job_for: Callable[[Task, bytes, Options], Job[T]],
) -> T:
    task = service.task(request, query.model)
    task.model.detector.selection(query)  # An unknown label is refused before the upload.
    async with service.gate.admit(request) as upload:
        upload.refuse_fields()

        def plan() -> Job[T]:
            image, _ = unwrap(upload.take_image(), Base64Image, "image")
            return job_for(task, image, query)

        return await task.run(plan)


@router.get("/model", tags=["detection"], responses=problems(404, 422))
async def get_model(
    request: Request, query: Annotated[ModelChoice, Query()], service: TheService
) -> ModelInfo:
    """A model's labels and spec, and what runs it."""
    model = service.task(request, query.model).model
    return ModelInfo(**dict(_summary(model)), spec=model.detector.spec)


@router.get("/models", tags=["detection"], responses=problems(422))
async def list_models(request: Request, service: TheService) -> ModelList:
    """The models that a request can pick, and any that the last reload could not load."""
    if names := ", ".join(request.query_params):
        raise HTTPException(422, f"/models takes no parameters, but was given {names}")
    models = service.models
    return ModelList(
        default=models.default,
        models=[_summary(model) for _, model in sorted(models.served.items())],
        failures=[LoadFailure(name=name, detail=why) for name, why in models.failures.items()],
    )


def _summary(model: ServedModel) -> ModelSummary:
    detector, engine = model.detector, model.detector.engine
    return ModelSummary(
        name=model.name,
        version=model.version,
        device=str(engine.device),
        engine=engine.name,
        precision=engine.precision,
        labels=[category.name for category in detector.spec.categories],
        assumed=list(detector.assumed),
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
    """Whether the process and its engines are alive. Restart the service if not."""
    if not service.alive:
        raise UnavailableError("the engine has stopped working")
    return Health(status="ok")


@probes.get("/readyz")
async def check_ready(service: TheService) -> Health:
    """Whether the service is warm and taking work."""
    if not service.ready:
        raise UnavailableError("the service is shutting down")
    return await check_health(service)
