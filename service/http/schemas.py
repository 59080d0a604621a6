"""The queries and bodies of requests and responses, besides the `Result` of a detection."""

from typing import Literal

from pydantic import BaseModel, Field

from frcnn.model.engines.runtime import Precision
from frcnn.model.results import Options
from frcnn.model.spec import Frozen, Spec

PROBLEM_JSON = "application/problem+json"


class ModelChoice(Frozen):
    """The query of a route that works with one model."""

    model: str | None = Field(None, description="A name from `/models`. Default: its `default`.")


class DetectQuery(ModelChoice, Options):
    """The query of `/detect` and `/draw`."""


class ImageUpload(BaseModel):
    """An image as a multipart file."""

    # Client generators know `format: binary`; several take `contentMediaType` for a string.
    image: bytes = Field(json_schema_extra={"format": "binary"})


class Base64Image(Frozen):
    """An image in JSON."""

    image: str = Field(description="Base64, bare or as a `data:` URL. No URL is ever fetched.")


class Problem(BaseModel):
    """An error, as RFC 9457 describes."""

    type: str = "about:blank"
    title: str = Field(examples=["Unsupported Media Type"])
    status: int = Field(examples=[415])
    detail: str = Field(description="The cause.", examples=["the image is empty"])


class Health(BaseModel):
    """The answer to a probe."""

    status: Literal["ok"]


class ModelSummary(BaseModel):
    """A model that is being served, and what runs it."""

    name: str
    version: str = Field(description="A hash of the model's file and spec.")
    device: str
    engine: str
    precision: Precision
    labels: list[str]
    assumed: list[str] = Field(description="Settings that neither the file nor a flag stated.")


class ModelInfo(ModelSummary):
    """A model that is being served, with its whole spec."""

    spec: Spec


class LoadFailure(BaseModel):
    """A model that the last reload could not load. Its old version, if any, still serves."""

    name: str
    detail: str = Field(description="The cause.")


class ModelList(BaseModel):
    """Every model that is being served."""

    default: str | None = Field(description="The model for a request that names none.")
    models: list[ModelSummary]
    failures: list[LoadFailure]
