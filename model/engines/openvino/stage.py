"""Calling a compiled OpenVINO graph with torch's tensors."""

import threading
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from frcnn.model.engines.openvino.library import ov

TYPES = {torch.float32: ov.Type.f32, torch.float16: ov.Type.f16, torch.bfloat16: ov.Type.bf16}
_FIRST_CALLS = threading.Lock()
"""OpenVINO's bindings can deadlock if two threads hand them their first array at once."""


def name_ports(graph: ov.Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Name a graph's inputs and outputs, in their order. The prefixes let the two share a name."""
    for port, name in zip(graph.inputs, inputs, strict=True):
        port.tensor.set_names({f"input:{name}"})
    for port, name in zip(graph.outputs, outputs, strict=True):
        port.tensor.set_names({f"output:{name}"})


def port_name(port: ov.Output) -> str:
    """Give the name that `name_ports` gave a port."""
    name: str = port.any_name
    return name.partition(":")[2]


class OpenVinoStage:
    """A compiled `Stage`. Each calling thread has its own request, and shares memory with it."""

    def __init__(self, compiled: ov.CompiledModel):
        self._compiled = compiled
        self._input_types = _types_by_name(compiled.inputs)
        self._output_types = _types_by_name(compiled.outputs)
        self._local = threading.local()

    def __call__(self, **inputs: Tensor) -> dict[str, Tensor]:
        if hasattr(self._local, "request"):
            return self._infer(inputs)
        with _FIRST_CALLS:
            self._local.request = self._compiled.create_infer_request()
            return self._infer(inputs)

    def _infer(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        tensors = [inputs[name].to(dtype).contiguous() for name, dtype in self._input_types.items()]
        outputs = self._local.request.infer([_shared(x) for x in tensors], share_outputs=True)
        pairs = zip(self._output_types.items(), outputs.to_tuple(), strict=True)
        return {name: torch.from_numpy(array).view(dtype) for (name, dtype), array in pairs}


def _shared(x: Tensor) -> ov.Tensor:
    """Wrap a tensor's memory. It goes as bytes, because NumPy has no bfloat16."""
    return ov.Tensor(x.view(torch.uint8).numpy(), x.shape, TYPES[x.dtype])


def _types_by_name(ports: Sequence[ov.ConstOutput]) -> dict[str, torch.dtype]:
    dtypes = {element_type.to_string(): dtype for dtype, element_type in TYPES.items()}
    return {port_name(port): dtypes[port.element_type.to_string()] for port in ports}
