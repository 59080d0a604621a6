"""From a torch module to OpenVINO's graph, whose inputs and outputs keep their names."""

import copy
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, fx, nn

from frcnn.model.engines.openvino.library import ov
from frcnn.model.engines.openvino.quantize import add_fake_quantisation
from frcnn.model.engines.openvino.rewrites import (
    convolve_dense_layers,
    drop_pool_indices,
    slice_wide_layers,
)
from frcnn.model.engines.openvino.stage import name_ports
from frcnn.model.engines.openvino.target import Target
from frcnn.model.model import Ranges

Shapes = Mapping[str, tuple[int, ...]]
"""The shapes of a stage's inputs, by name. A dynamic size is given as -1."""
PIXELS: Shapes = {"pixels": (1, 3, -1, -1)}
EXAMPLE_SIZE = 512
"""Export fixes any size that is 1 in the example, so even the coarsest map must be larger."""

_TRACING = threading.Lock()
"""torch's tracers patch process-wide state while they run."""


def convert(module: nn.Module, shapes: Shapes, target: Target, ranges: Ranges) -> ov.Model:
    """Export a module that gives tensors by name. In int8, the layers in `ranges` use integers."""
    is_int8 = target.precision == "int8"
    with _TRACING, warnings.catch_warnings(action="ignore"), torch.no_grad():
        traced = fx.symbolic_trace(copy.deepcopy(module) if is_int8 else module)
        if target.convolving_pays:
            convolve_dense_layers(traced, ranges)
        slice_wide_layers(traced)
        if is_int8:
            add_fake_quantisation(traced, ranges, saturates=not target.hardware.vnni)
        with _shapes_for_fake_quantisation():
            program = _export(traced.eval(), shapes)
            graph = ov.convert_model(program, input=[list(shape) for shape in shapes.values()])
    (outputs,) = traced.graph.output_node().args
    assert isinstance(outputs, dict)
    name_ports(graph, list(shapes), list(outputs))
    drop_pool_indices(graph)
    return graph


def _export(module: nn.Module, shapes: Shapes) -> torch.export.ExportedProgram:
    examples, dynamic_axes = {}, {}
    for name, shape in shapes.items():
        examples[name] = torch.empty([EXAMPLE_SIZE if side < 0 else side for side in shape])
        free = [axis for axis, side in enumerate(shape) if side < 0]
        dynamic_axes[name] = dict.fromkeys(free, torch.export.Dim.DYNAMIC)
    return torch.export.export(module, (), examples, dynamic_shapes=dynamic_axes)


@contextmanager
def _shapes_for_fake_quantisation() -> Iterator[None]:
    """Export needs the shapes that each operator gives, and torch has no rule for these two."""

    def values_and_mask(x: Tensor, *_: object) -> tuple[Tensor, Tensor]:
        return torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)

    rules = torch.library.Library("aten", "IMPL")
    for scope in ("tensor", "channel"):
        rules.impl(f"fake_quantize_per_{scope}_affine_cachemask", values_and_mask, "Meta")
    try:
        yield
    finally:
        del rules  # A library's registrations end with it.
