"""Our model file: safetensors whose metadata holds a format version, the spec and the labels."""

import json
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt
from safetensors.torch import save
from torch import Tensor

from frcnn.model.cache import replacing
from frcnn.model.errors import ModelError
from frcnn.model.model import Model
from frcnn.model.networks.lite.detr import PUBLISHED
from frcnn.model.spec import Frozen, Spec
from frcnn.weights.published import detr_trunk
from frcnn.weights.readers.files import METADATA_KEY

FORMAT_VERSION = 4
"""Each version only adds fields to the spec, and their defaults mean what older files meant."""


class Header(Frozen):
    """All that the file holds besides tensors."""

    format_version: PositiveInt
    spec: Spec
    ranges: dict[str, tuple[float, float]]
    assumed: tuple[str, ...] = ()
    trunk: Literal["facebook/detr-resnet-50"] | None = Field(
        None, description="A published trunk that the file leaves out."
    )


def read_model(name: str, header_json: str, tensors: dict[str, Tensor]) -> Model:
    """The model in a file of ours, with its trunk fetched if the file leaves that out."""
    if (version := json.loads(header_json)["format_version"]) > FORMAT_VERSION:
        raise ModelError(f"it has format version {version}, which needs a newer frcnn-serve")
    header = Header.model_validate_json(header_json)
    trunk = detr_trunk() if header.trunk else {}
    return Model(name, header.spec, trunk | tensors, header.ranges, header.assumed)


def write_model(model: Model, path: Path, with_trunk: bool = True) -> None:
    """Write a model. Without its trunk, `resnet50-lite` is a tenth of the size."""
    tensors = {
        name: tensor.contiguous()
        for name, tensor in model.tensors.items()
        if with_trunk or not name.startswith(PUBLISHED)
    }
    header = Header(
        format_version=FORMAT_VERSION,
        spec=model.spec,
        ranges=dict(model.ranges),
        assumed=model.assumed,
        trunk="facebook/detr-resnet-50" if len(tensors) < len(model.tensors) else None,
    )
    with replacing(path) as scratch:
        scratch.write_bytes(save(tensors, {METADATA_KEY: header.model_dump_json()}))
