"""From a torch module to OpenVINO's graph, whose inputs and outputs keep their names."""

import copy
import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, fx, nn

from frcnn.model.engines.openvino.library import ov
from frcnn.model.engines.openvino.quantize import add_fake_quantisation
from frcnn.model.engines.openvino.rewrites import drop_pool_indices, slice_wide_layers
from frcnn.model.engines.openvino.stage import name_ports
from frcnn.model.engines.openvino.target import Target
from frcnn.model.model import Ranges

Shapes = Mapping[str, tuple[int, ...]]
"""The shapes of a stage's inputs, by name. A dynamic size is given as -1."""
PIXELS: Shapes = {"pixels": (1, 3, -1, -1)}
EXAMPLE_SIZE = 64


def convert(module: nn.Module, shapes: Shapes, target: Target, ranges: Ranges) -> ov.Model:
    """Trace a module that gives tensors by name. In int8, the layers in `ranges` use integers."""
    examples = {name: _example(shape) for name, shape in shapes.items()}
    # The converter traces with TorchScript, which warns on every use.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        output_names = list(module(**examples))
        if target.precision == "int8":
            module = copy.deepcopy(module)  # Quantising changes the weights.
        traced = fx.symbolic_trace(module)
        slice_wide_layers(traced)
        if target.precision == "int8":
            add_fake_quantisation(traced, ranges, saturates=not target.hardware.vnni)
        graph = ov.convert_model(
            _Positional(traced, list(shapes), output_names).eval(),
            example_input=tuple(examples.values()),
            input=[list(shape) for shape in shapes.values()],
        )
    name_ports(graph, list(shapes), output_names)
    drop_pool_indices(graph)
    return graph


def _example(shape: tuple[int, ...]) -> Tensor:
    return torch.zeros([EXAMPLE_SIZE if side < 0 else side for side in shape])


class _Positional(nn.Module):
    """The tracer takes and gives tensors by position only."""

    def __init__(self, module: nn.Module, inputs: Sequence[str], outputs: Sequence[str]):
        super().__init__()
        self.module, self.inputs, self.outputs = module, inputs, outputs

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        named = self.module(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(named[name] for name in self.outputs)
