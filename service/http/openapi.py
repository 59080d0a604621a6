"""The parts of the OpenAPI document that FastAPI cannot see, as routes read their own bodies."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from frcnn.service.http.schemas import PROBLEM_JSON, Problem

REFERENCE = "#/components/schemas/{model}"
BINARY = {"schema": {"type": "string", "format": "binary"}}
CAUSES = {
    400: "The multipart body is malformed.",
    401: "The API key is missing or wrong.",
    404: "No model has that name.",
    408: "The body did not arrive in time.",
    413: "The body or the image is over a limit.",
    415: "The body is not an image in a supported format.",
    422: "A parameter is wrong, or the image is damaged.",
    503: "The service is busy, stopping or broken. Try again after `Retry-After` seconds.",
}


def content(schema: type[BaseModel]) -> dict[str, Any]:
    """A reference to a schema that `complete` or a route has named."""
    return {"schema": {"$ref": REFERENCE.format(model=schema.__name__)}}


def request_body(forms: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """A route's `openapi_extra`, from its bodies by media type. Generators prefer the first."""
    return {"requestBody": {"required": True, "content": forms}}


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`, for these errors."""
    return {
        status: {"description": CAUSES[status], "content": {PROBLEM_JSON: content(Problem)}}
        for status in statuses
    }


def complete(app: FastAPI, *schemas: type[BaseModel]) -> None:
    """Add named schemas to an app's document, which FastAPI builds once and keeps."""
    _, found = models_json_schema([(s, "validation") for s in schemas], ref_template=REFERENCE)
    app.openapi()["components"]["schemas"] |= found["$defs"]
