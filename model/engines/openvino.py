"""OpenVINO: the engine for CPUs."""

import copy
import threading
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, fx, nn

from frcnn.model.devices import CPU
from frcnn.model.engines.base import Engine, Precision, Stage
from frcnn.model.engines.compiled import cached_compile, fingerprint
from frcnn.model.engines.hardware import has_bf16
from frcnn.model.engines.rewrites import Front, slice_wide_layers
from frcnn.model.engines.runtime import ov
from frcnn.model.model import Model
from frcnn.model.networks.detr import Attention
from frcnn.model.networks.heads import BoxHead
from frcnn.model.networks.mobilenet import MobileNetV3
from frcnn.model.networks.refiner import GRID
from frcnn.model.quantize import Ranges, add_rounding, ranges_under
from frcnn.model.spec import Spec

Shapes = Sequence[tuple[int, ...]]
"""Of a stage's inputs; -1 is a free size."""
PIXELS = [(1, -1, -1, 3)]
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
    network, key = model.network(), fingerprint(model, precision)

    def stage(name: str, part: nn.Module, shapes: Shapes, precision: Precision) -> Stage:
        def graph() -> ov.Model:
            whole = convert(part, shapes, precision, ranges_under(name, model.ranges))
            return whole if precision == "fp32" else _half_features(whole, name, model.spec)

        settings = compile_settings(part, precision, threads)
        return OpenVinoStage(cached_compile(f"{key}-{name}", graph, settings))

    def trunk() -> Stage:
        if precision == "fp32" or not isinstance(network.trunk.backbone, MobileNetV3):
            return stage("trunk", network.trunk, PIXELS, precision)
        front = stage("front", Front(network.trunk.backbone), PIXELS, "fp32")
        rest = stage("trunk", network.trunk, [(1, -1, -1, Front.channels)], precision)
        return lambda pixels: rest(*front(pixels))

    head = stage("head", network.head, _head_inputs(network.head, model.spec), precision)
    return Engine("openvino", CPU, precision, trunk(), head)


def _head_inputs(head: BoxHead, spec: Spec) -> Shapes:
    size, channels = spec.pooling.size, spec.architecture.channels
    shapes: list[tuple[int, ...]] = [(-1, size, size, channels)]
    if head.has_context:
        shapes.append((-1, head.context_hidden.in_features))
    if head.refiner:
        shapes.append((-1, GRID, GRID, channels))
    return shapes


def openvino_stage(
    module: nn.Module, ranges: Ranges, precision: Precision, threads: int
) -> OpenVinoStage:
    """Compile one module that takes pixels, outside the cache."""
    graph = convert(module, PIXELS, precision, ranges)
    return OpenVinoStage(
        ov.Core().compile_model(graph, "CPU", compile_settings(module, precision, threads))
    )


def convert(module: nn.Module, shapes: Shapes, precision: Precision, ranges: Ranges) -> ov.Model:
    """Trace a stage into OpenVINO's graph. In int8, only the layers in `ranges` use integers."""
    examples = tuple(torch.zeros([64 if side < 0 else side for side in shape]) for shape in shapes)
    # The converter traces with TorchScript, which warns on every use.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        traced = fx.symbolic_trace(copy.deepcopy(module))
        slice_wide_layers(traced)
        add_rounding(traced, ranges if precision == "int8" else {})
        return ov.convert_model(traced.eval(), example_input=examples, input=[*map(list, shapes)])


def _half_features(graph: ov.Model, stage: str, spec: Spec) -> ov.Model:
    """Features leave the trunk and enter the head in float16, which pools twice as fast."""
    editor = ov.preprocess.PrePostProcessor(graph)
    ports = (
        map(editor.output, range(2 * len(spec.architecture.strides), len(graph.outputs)))
        if stage == "trunk"
        else map(editor.input, range(len(graph.inputs)))
    )
    for port in ports:
        port.tensor().set_element_type(ov.Type.f16)
    return editor.build()


def compile_settings(module: nn.Module, precision: Precision, threads: int) -> dict[str, object]:
    """Beside int8, bfloat16 costs a copy before each rounding. Only large float parts repay it."""
    floats = any(isinstance(layer, Attention | MobileNetV3) for layer in module.modules())
    bf16 = precision == "bf16" or (precision == "int8" and floats and has_bf16(CPU))
    return {
        "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,  # Pinned, two servers on one host would share the same cores.
    }
