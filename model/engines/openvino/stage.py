"""Calling a compiled OpenVINO stage with torch's tensors."""

import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from frcnn.model.engines.openvino.library import ov

TYPES = {torch.float32: ov.Type.f32, torch.float16: ov.Type.f16, torch.bfloat16: ov.Type.bf16}
_FIRST_CALLS = threading.Lock()
"""OpenVINO's bindings can deadlock if two threads hand them their first array at once."""


class OpenVinoStage:
    """A compiled stage. Each calling thread has its own request, and shares memory with it."""

    def __init__(self, compiled: ov.CompiledModel):
        self._compiled = compiled
        self._takes, self._gives = _dtypes(compiled.inputs), _dtypes(compiled.outputs)
        self._local = threading.local()

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        if hasattr(self._local, "request"):
            return self._infer(inputs)
        with _FIRST_CALLS:
            self._local.request = self._compiled.create_infer_request()
            return self._infer(inputs)

    def _infer(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        inputs = [x.to(dtype).contiguous() for x, dtype in zip(inputs, self._takes, strict=True)]
        outputs = self._local.request.infer([*map(_shared, inputs)], share_outputs=True)
        pairs = zip(outputs.to_tuple(), self._gives, strict=True)
        return [torch.from_numpy(array).view(dtype) for array, dtype in pairs]


def _shared(x: Tensor) -> ov.Tensor:
    """As bytes, because NumPy has no bfloat16."""
    return ov.Tensor(x.view(torch.uint8).numpy(), x.shape, TYPES[x.dtype])


def _dtypes(ports: Sequence[ov.ConstOutput]) -> list[torch.dtype]:
    return [next(d for d in TYPES if TYPES[d] == port.element_type) for port in ports]
