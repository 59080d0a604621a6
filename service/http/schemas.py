"""The bodies of requests and responses, besides the `Options` and `Result` of a detection."""

from typing import Literal

from pydantic import BaseModel, Field

from frcnn.model.engines.base import Precision
from frcnn.model.spec import Frozen, Spec

PROBLEM_JSON = "application/problem+json"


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


class ModelInfo(BaseModel):
    """What is being served, and how."""

    name: str
    device: str
    engine: str
    precision: Precision
    labels: list[str]
    assumed: list[str] = Field(description="Settings that neither the file nor a flag stated.")
    spec: Spec
