"""OpenVINO: the engine for CPUs."""

import threading
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from frcnn.model.devices import CPU
from frcnn.model.engines.base import Engine, Precision
from frcnn.model.engines.compiled import cached_compile, fingerprint
from frcnn.model.engines.hardware import has_bf16
from frcnn.model.engines.runtime import ov
from frcnn.model.model import Model
from frcnn.model.networks.detr import Attention
from frcnn.model.networks.refiner import GRID
from frcnn.model.quantize import Ranges, ranges_under, with_rounding

PIXELS = [(1, -1, -1, 3)]
"""The trunk's input shapes; -1 is a free size."""
_FIRST_CALLS = threading.Lock()
"""OpenVINO's bindings can deadlock if two threads hand them their first array at once."""


class OpenVinoStage:
    """A compiled stage. Each calling thread has its own request, and nothing is copied."""

    def __init__(self, compiled: ov.CompiledModel):
        self._compiled = compiled
        self._local = threading.local()

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        if hasattr(self._local, "request"):
            return self._infer(inputs)
        with _FIRST_CALLS:
            self._local.request = self._compiled.create_infer_request()
            return self._infer(inputs)

    def _infer(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        arrays = [tensor.contiguous().numpy() for tensor in inputs]
        outputs = self._local.request.infer(arrays, share_inputs=True, share_outputs=True)
        return [torch.from_numpy(array) for array in outputs.to_tuple()]


def openvino_engine(model: Model, precision: Precision, threads: int) -> Engine:
    """Compile a model, or take it from the cache."""
    network, size = model.network(), model.spec.pooling.size
    regions: list[tuple[int, ...]] = [(-1, size, size, model.spec.architecture.channels)]
    if network.head.has_context:
        regions.append((-1, network.head.context_hidden.in_features))
    if network.head.refiner:
        regions.append((-1, GRID, GRID, model.spec.architecture.channels))
    key = fingerprint(model, precision)

    def stage(name: str, shapes: Sequence[tuple[int, ...]]) -> OpenVinoStage:
        ranges = ranges_under(name, model.ranges) if precision == "int8" else {}
        part = network.get_submodule(name)
        settings = compile_settings(part, precision, threads)
        return OpenVinoStage(
            cached_compile(f"{key}-{name}", lambda: convert(part, shapes, ranges), settings)
        )

    return Engine("openvino", CPU, precision, stage("trunk", PIXELS), stage("head", regions))


def openvino_stage(
    module: nn.Module, ranges: Ranges, precision: Precision, threads: int
) -> OpenVinoStage:
    """Compile one module that takes pixels, outside the cache."""
    graph = convert(module, PIXELS, ranges if precision == "int8" else {})
    return OpenVinoStage(
        ov.Core().compile_model(graph, "CPU", compile_settings(module, precision, threads))
    )


def convert(module: nn.Module, shapes: Sequence[tuple[int, ...]], ranges: Ranges) -> ov.Model:
    """Trace a stage into OpenVINO's graph, with int8 at the layers in `ranges`."""
    examples = tuple(torch.zeros([64 if side < 0 else side for side in shape]) for shape in shapes)
    # The converter traces with TorchScript, which warns on every use.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        module = with_rounding(module, ranges) if ranges else module
        return ov.convert_model(module.eval(), example_input=examples, input=[*map(list, shapes)])


def compile_settings(module: nn.Module, precision: Precision, threads: int) -> dict[str, object]:
    """Beside int8, bfloat16 costs a copy before each rounding, which only attention earns back."""
    attends = any(isinstance(layer, Attention) for layer in module.modules())
    bf16 = precision == "bf16" or (precision == "int8" and attends and has_bf16(CPU))
    return {
        "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,  # Pinned, two servers on one host would share the same cores.
    }
