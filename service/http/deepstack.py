"""The routes for clients of DeepStack and CodeProject.AI, such as Frigate."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from frcnn.model.errors import explain
from frcnn.model.results import Detection, Options, Result
from frcnn.model.spec import Frozen
from frcnn.service.http.auth import KEY_SCHEMES
from frcnn.service.http.gate import KEY_FIELD, GatedRoute
from frcnn.service.http.openapi import CAUSES, content, request_body
from frcnn.service.http.schemas import Base64Image, ImageUpload, ModelChoice
from frcnn.service.http.service import Service, TheService
from frcnn.service.http.wrappings import unwrap
from frcnn.service.scheduler import Job

DEEPSTACK_PREFIX = "/v1/vision/"
USUAL_CONFIDENCE = 0.45
"""DeepStack's default."""
FRIGATE_ROWS = 20
"""Frigate fails on a longer list. Unlike other clients, it sends no `min_confidence` field."""


def _with_decimal_point(value: object) -> object:
    """Clients on Windows format numbers by the user's locale, as in 0,45."""
    return value.replace(",", ".") if isinstance(value, str) else value


Confidence = Annotated[float, Field(ge=0, le=1), BeforeValidator(_with_decimal_point)]


class DeepStackFields(Frozen):
    """The text fields of the form."""

    min_confidence: Confidence | None = Field(None, description=f"Default: {USUAL_CONFIDENCE}.")
    api_key: str = ""


class DeepStackForm(DeepStackFields, ImageUpload):
    """An image, with options."""


class DeepStackQuery(Frozen):
    """Options for the URL, which is all that some clients let their users change."""

    min_confidence: Confidence | None = None
    max_detections: int | None = Field(None, ge=1, le=10_000)
    labels: list[str] = Field([], description="Report these classes only. Repeatable.")


class DeepStackModelQuery(ModelChoice, DeepStackQuery):
    """The same, for the route whose path names no model."""


class DeepStackPrediction(BaseModel):
    """One object, in whole pixels."""

    label: str
    confidence: float
    x_min: int
    y_min: int
    x_max: int
    y_max: int


class DeepStackResult(BaseModel):
    """The objects in an image, best first."""

    success: bool
    predictions: list[DeepStackPrediction]
    count: int
    inferenceMs: int  # noqa: N815


class DeepStackModels(BaseModel):
    """The names that the custom-model route takes."""

    success: bool
    models: list[str]


class DeepStackFailure(BaseModel):
    """An error."""

    success: bool = False
    error: str


class DeepStackRoute(GatedRoute):
    """These clients send the API key inside the form."""

    key_in_form = True


router = APIRouter(
    prefix=DEEPSTACK_PREFIX.rstrip("/"),
    tags=["compatibility"],
    route_class=DeepStackRoute,
    dependencies=KEY_SCHEMES,
    responses={s: {"description": cause, "model": DeepStackFailure} for s, cause in CAUSES.items()},
)
TAKES_A_FORM: dict[str, Any] = request_body({"multipart/form-data": content(DeepStackForm)})


@router.post("/detection", openapi_extra=TAKES_A_FORM)
async def deepstack_detection(
    request: Request, query: Annotated[DeepStackModelQuery, Query()], service: TheService
) -> DeepStackResult:
    """Find the objects in an image, in DeepStack's format."""
    return await _detect(request, query.model, query, service)


@router.post("/custom/list")
async def deepstack_list_models(request: Request, service: TheService) -> DeepStackModels:
    """The names of the models."""
    async with service.gate.admit(request) as upload:
        if names := ", ".join({*request.query_params, *upload.fields} - {KEY_FIELD}):
            raise HTTPException(422, f"this route takes no options, but was given {names}")
        return DeepStackModels(success=True, models=sorted(service.models.served))


@router.post("/custom/{name}", openapi_extra=TAKES_A_FORM)
async def deepstack_custom_detection(
    request: Request, name: str, query: Annotated[DeepStackQuery, Query()], service: TheService
) -> DeepStackResult:
    """As `/v1/vision/detection`, with the model of this name."""
    return await _detect(request, name, query, service)


async def _detect(
    request: Request, model: str | None, query: DeepStackQuery, service: Service
) -> DeepStackResult:
    async with service.gate.admit(request) as upload:
        task = service.task(request, model)  # Only now, since a refusal would list the models.
        options = _options(query, upload.fields)

        def plan() -> Job[Result]:
            image, _ = unwrap(upload.take_image(), Base64Image, "image")
            return task.detection(image, options)

        result = await task.run(plan)
    seconds = sum(spent for stage, spent in task.timed.seconds.items() if stage != "queue")
    return DeepStackResult(
        success=True,
        predictions=[_prediction(detection) for detection in result.detections],
        count=len(result.detections),
        inferenceMs=round(1000 * seconds),
    )


def _options(query: DeepStackQuery, fields: dict[str, str]) -> Options:
    try:
        form = DeepStackFields.model_validate({name: v for name, v in fields.items() if v})
    except ValidationError as error:
        raise HTTPException(422, explain(error)) from error
    stated = [value for value in (query.min_confidence, form.min_confidence) if value is not None]
    if len(stated) > 1:
        raise HTTPException(422, "min_confidence is given in both the query and the form")
    usual_rows = FRIGATE_ROWS if form.min_confidence is None else Options().max_detections
    return Options(
        score_threshold=stated[0] if stated else USUAL_CONFIDENCE,
        max_detections=query.max_detections or usual_rows,
        labels=query.labels,
    )


def _prediction(detection: Detection) -> DeepStackPrediction:
    x_min, y_min, x_max, y_max = map(round, detection.box.corners)
    return DeepStackPrediction(
        label=detection.label,
        confidence=detection.score,
        x_min=x_min,
        y_min=y_min,
        x_max=x_max,
        y_max=y_max,
    )
