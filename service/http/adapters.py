"""Routes for clients that exist already: Hugging Face's and DeepStack's. Both use whole pixels."""

from collections.abc import Iterable

from fastapi import APIRouter, Depends, HTTPException, Request
from pydantic import BaseModel, Field

from frcnn.model.errors import explain
from frcnn.model.results import Detection, Options
from frcnn.model.stopwatch import Stopwatch
from frcnn.service.http.auth import OfferedKey, require_key
from frcnn.service.http.openapi import BINARY, CAUSES, content, problems, request_body
from frcnn.service.http.schemas import ImageUpload
from frcnn.service.http.uploads import from_base64
from frcnn.service.state import TheService

DEEPSTACK_PATH = "/v1/vision/detection"

router = APIRouter(tags=["compatibility"])


class HfParameters(BaseModel):
    """The options of Hugging Face's object-detection task."""

    threshold: float | None = Field(None, ge=0, le=1)


class HfRequest(BaseModel):
    """An image in base64, with options."""

    inputs: str
    parameters: HfParameters | None = None


class HfBox(BaseModel):
    """In whole pixels."""

    xmin: int
    ymin: int
    xmax: int
    ymax: int


class HfDetection(BaseModel):
    """One object."""

    label: str
    score: float
    box: HfBox


class DeepStackForm(ImageUpload):
    """An image, with options."""

    min_confidence: float = Field(0.45, ge=0, le=1)
    api_key: str = ""


class DeepStackPrediction(BaseModel):
    """One object, in whole pixels."""

    label: str
    confidence: float
    x_min: int
    y_min: int
    x_max: int
    y_max: int


class DeepStackResult(BaseModel):
    """Best first."""

    success: bool
    predictions: list[DeepStackPrediction]


class DeepStackFailure(BaseModel):
    """An error."""

    success: bool = False
    error: str


@router.post(
    "/hf/object-detection",
    dependencies=[Depends(require_key)],
    responses=problems(*CAUSES),
    openapi_extra=request_body(
        {"application/octet-stream": BINARY, "application/json": content(HfRequest)}
    ),
)
async def hf_object_detection(request: Request, service: TheService) -> list[HfDetection]:
    """For `huggingface_hub.InferenceClient(model=<this URL>).object_detection`."""
    async with service.admit(request) as upload:

        def job(timed: Stopwatch) -> list[Detection]:
            image, options = upload.data, Options()
            if body := upload.as_json(HfRequest):
                image = from_base64(body.inputs)
                if body.parameters and body.parameters.threshold is not None:
                    options = Options(score_threshold=body.parameters.threshold)
            return service.detect(image, options, timed).detections

        found = await service.run(request, job)
    return [
        HfDetection(label=d.label, score=d.score, box=HfBox(**_whole(d, HfBox.model_fields)))
        for d in found
    ]


@router.post(
    DEEPSTACK_PATH,
    responses={s: {"description": cause, "model": DeepStackFailure} for s, cause in CAUSES.items()},
    openapi_extra=request_body({"multipart/form-data": content(DeepStackForm)}),
)
async def deepstack_detection(
    request: Request, service: TheService, key: OfferedKey
) -> DeepStackResult:
    """For DeepStack and CodeProject.AI clients. They send the API key in the form."""
    async with service.admit(request) as upload:
        await require_key(request, key or upload.fields.get("api_key", ""))
        try:
            filled = {name: value for name, value in upload.fields.items() if value}
            form = DeepStackForm.model_validate(filled | {"image": upload.data})
        except ValueError as error:
            raise HTTPException(422, explain(error)) from error
        options = Options(score_threshold=form.min_confidence)
        result = await service.run(
            request, lambda timed: service.detect(form.image, options, timed)
        )
    sides = ("x_min", "y_min", "x_max", "y_max")
    predictions = [
        DeepStackPrediction(label=d.label, confidence=d.score, **_whole(d, sides))
        for d in result.detections
    ]
    return DeepStackResult(success=True, predictions=predictions)


def _whole(detection: Detection, sides: Iterable[str]) -> dict[str, int]:
    return dict(zip(sides, map(round, detection.box.corners), strict=True))
