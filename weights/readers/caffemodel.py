"""Reading a `.caffemodel` without Caffe."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from google.protobuf import descriptor_pb2, message_factory
from torch import Tensor

Field = descriptor_pb2.FieldDescriptorProto

# The few fields of caffe.proto that matter, with py-faster-rcnn's `scale_train`.
# A type in a list is repeated. Packed floats have the wire form of bytes, and are read as such.
SCHEMA: dict[str, dict[str, tuple[int, Any]]] = {
    "Net": {"layer": (100, ["Layer"])},
    "Layer": {
        "name": (1, Field.TYPE_STRING),
        "blobs": (7, ["Blob"]),
        "dropout": (108, "Dropout"),
    },
    "Blob": {"data": (5, [Field.TYPE_BYTES]), "shape": (7, "Shape")},
    "Shape": {"dim": (1, [Field.TYPE_INT64])},
    "Dropout": {"ratio": (1, Field.TYPE_FLOAT), "scale_train": (2, Field.TYPE_BOOL)},
}


def net_message() -> Any:
    """An empty `NetParameter`."""
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", package="caffe")
    for message, fields in SCHEMA.items():
        declared = file.message_type.add(name=message)
        for name, (number, kind) in fields.items():
            label = Field.LABEL_REPEATED if isinstance(kind, list) else Field.LABEL_OPTIONAL
            kind = kind[0] if isinstance(kind, list) else kind
            typed: Any = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            declared.field.add(name=name, number=number, label=label, **typed)
    return message_factory.GetMessages([file])["caffe.Net"]()


def read_caffemodel(path: Path) -> dict[str, Tensor]:
    """Each layer's `weight` and `bias`, ready for inference.

    ZF's dropout does not scale while training, so Caffe scales at test time. That factor is
    folded into the weights of the layers that read it.
    """
    net = net_message()
    net.ParseFromString(path.read_bytes())
    tensors = dict(chain.from_iterable(map(_blobs, net.layer)))
    readers = {"drop6": ["fc7"], "drop7": ["cls_score", "bbox_pred"]}
    for layer in net.layer:
        if layer.dropout.HasField("scale_train") and not layer.dropout.scale_train:
            kept = 1 - (layer.dropout.ratio if layer.dropout.HasField("ratio") else 0.5)
            for reader in readers[layer.name]:
                tensors[f"{reader}.weight"] *= kept
    return tensors


def _blobs(layer: Any) -> Iterator[tuple[str, Tensor]]:
    for part, blob in zip(("weight", "bias"), layer.blobs, strict=False):
        values = np.frombuffer(bytearray().join(blob.data), "<f4")
        yield f"{layer.name}.{part}", torch.from_numpy(values).view(*blob.shape.dim)
