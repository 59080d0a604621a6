"""The route for Hugging Face's object-detection clients."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from pydantic import BaseModel, Field

from frcnn.model.results import Detection, Options, Result
from frcnn.model.spec import Frozen
from frcnn.service.http.auth import KEY_SCHEMES
from frcnn.service.http.gate import GatedRoute
from frcnn.service.http.openapi import BINARY, CAUSES, content, problems, request_body
from frcnn.service.http.schemas import ModelChoice
from frcnn.service.http.service import TheService
from frcnn.service.http.wrappings import unwrap
from frcnn.service.scheduler import Job

router = APIRouter(tags=["compatibility"], route_class=GatedRoute, dependencies=KEY_SCHEMES)


class HfParameters(Frozen):
    """The options of Hugging Face's object-detection task."""

    threshold: float | None = Field(None, ge=0, le=1)


class HfQuery(ModelChoice, HfParameters):
    """The options that the URL may hold."""


class HfRequest(Frozen):
    """An image in base64, with options."""

    inputs: str
    parameters: HfParameters | None = None


class HfBox(BaseModel):
    """A box in whole pixels."""

    xmin: int
    ymin: int
    xmax: int
    ymax: int


class HfDetection(BaseModel):
    """One object."""

    label: str
    score: float
    box: HfBox


@router.post(
    "/hf/object-detection",
    responses=problems(*CAUSES),
    openapi_extra=request_body(
        {"application/octet-stream": BINARY, "application/json": content(HfRequest)}
    ),
)
async def hf_object_detection(
    request: Request, query: Annotated[HfQuery, Query()], service: TheService
) -> list[HfDetection]:
    """For `huggingface_hub.InferenceClient(model=<this URL>).object_detection`."""
    task = service.task(request, query.model)
    async with service.gate.admit(request) as upload:
        upload.refuse_fields()

        def plan() -> Job[Result]:
            image, body = unwrap(upload.take_image(), HfRequest, "inputs")
            return task.detection(image, _options(query, body))

        result = await task.run(plan)
    return [_in_whole_pixels(detection) for detection in result.detections]


def _options(query: HfQuery, body: HfRequest | None) -> Options:
    in_body = body.parameters.threshold if body and body.parameters else None
    thresholds = [value for value in (query.threshold, in_body) if value is not None]
    if len(thresholds) > 1:
        raise HTTPException(422, "threshold is given in both the query and the body")
    return Options(score_threshold=thresholds[0]) if thresholds else Options()


def _in_whole_pixels(detection: Detection) -> HfDetection:
    xmin, ymin, xmax, ymax = map(round, detection.box.corners)
    box = HfBox(xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax)
    return HfDetection(label=detection.label, score=detection.score, box=box)
