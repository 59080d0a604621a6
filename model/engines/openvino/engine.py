"""OpenVINO: the engine for CPUs."""

import copy
import warnings
from collections.abc import Sequence

import torch
from torch import fx, nn

from frcnn.model.engines.base import Engine, Precision, Stage
from frcnn.model.engines.hardware import has_bf16
from frcnn.model.engines.openvino.compiled import cached_compile, fingerprint
from frcnn.model.engines.openvino.library import ov
from frcnn.model.engines.openvino.nms import OpenVinoNms
from frcnn.model.engines.openvino.quantize import Ranges, add_rounding, ranges_under
from frcnn.model.engines.openvino.rewrites import (
    Front,
    Ports,
    drop_pool_indices,
    in_16_bits,
    slice_wide_layers,
)
from frcnn.model.engines.openvino.stage import OpenVinoStage
from frcnn.model.engines.openvino.winograd import use_winograd, winograd_pays
from frcnn.model.model import Model
from frcnn.model.networks.backbones.mobilenet import MobileNetV3
from frcnn.model.networks.heads import BoxHead
from frcnn.model.networks.lite.refiner import GRID
from frcnn.model.networks.network import load_network
from frcnn.model.ops.devices import CPU
from frcnn.model.spec import Spec

Shapes = Sequence[tuple[int, ...]]
"""Of a stage's inputs; -1 is a free size."""
PIXELS = [(1, 3, -1, -1)]


def openvino_engine(model: Model, precision: Precision, threads: int) -> Engine:
    """Compile a model, or take it from the cache."""
    network, key = load_network(model), fingerprint(model, precision)

    def stage(
        name: str, part: nn.Module, shapes: Shapes, precision: Precision, features: Ports
    ) -> Stage:
        def graph() -> ov.Model:
            if name == "trunk" and winograd_pays(precision):
                use_winograd(part)
            whole = convert(part, shapes, precision, ranges_under(name, model.ranges))
            return whole if precision == "fp32" else in_16_bits(whole, features)

        settings = compile_settings(precision, threads)
        return OpenVinoStage(cached_compile(f"{key}-{name}", graph, settings))

    def trunk() -> Stage:
        features = Ports(outputs=slice(2 * len(model.spec.architecture.strides), None))
        if precision == "fp32" or not isinstance(network.trunk.backbone, MobileNetV3):
            return stage("trunk", network.trunk, PIXELS, precision, features)
        front = stage("front", Front(network.trunk.backbone), PIXELS, "fp32", Ports())
        rest = stage("trunk", network.trunk, [(1, Front.channels, -1, -1)], precision, features)
        return lambda pixels: rest(*front(pixels))

    shapes = _head_inputs(network.head, model.spec)
    head = stage("head", network.head, shapes, precision, Ports(inputs=slice(None)))
    nms = OpenVinoNms(compile_settings("fp32", threads))
    return Engine("openvino", CPU, precision, trunk(), head, model.spec, nms)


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
    settings = compile_settings(precision, threads)
    return OpenVinoStage(ov.Core().compile_model(graph, "CPU", settings))


def convert(module: nn.Module, shapes: Shapes, precision: Precision, ranges: Ranges) -> ov.Model:
    """Trace a stage into OpenVINO's graph. In int8, only the layers in `ranges` use integers."""
    examples = tuple(torch.zeros([64 if side < 0 else side for side in shape]) for shape in shapes)
    # The converter traces with TorchScript, which warns on every use.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        traced = fx.symbolic_trace(copy.deepcopy(module) if precision == "int8" else module)
        slice_wide_layers(traced)
        add_rounding(traced, ranges if precision == "int8" else {})
        graph = ov.convert_model(traced.eval(), example_input=examples, input=[*map(list, shapes)])
    drop_pool_indices(graph)
    return graph


def compile_settings(precision: Precision, threads: int) -> dict[str, object]:
    """What int8 leaves in floats runs in bfloat16, on a CPU that has it."""
    return {
        "INFERENCE_PRECISION_HINT": "bf16" if precision != "fp32" and has_bf16(CPU) else "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,  # Pinned, two servers on one host would share the same cores.
    }
