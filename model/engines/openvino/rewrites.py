"""Other arrangements of a stage, which compute the same and suit OpenVINO better."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from frcnn.model.engines.hardware import has_bf16
from frcnn.model.engines.openvino.library import ov
from frcnn.model.networks.backbones.mobilenet import MobileNetV3
from frcnn.model.ops.devices import CPU

SLICE = 7 * 256
"""The inputs of one slice of a wide layer."""


class _Sliced(nn.Module):
    """A wide dense layer as a sum of narrow ones, whose operands stay in the CPU's cache."""

    def __init__(self, layer: nn.Linear):
        super().__init__()
        self.parts = nn.ModuleList()
        for weight in torch.split(layer.weight, SLICE, 1):
            part = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
            part.weight = nn.Parameter(weight.contiguous())
            self.parts.append(part)
        self.parts[0].bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        slices = torch.split(x, SLICE, -1)
        first, *rest = (part(inputs) for part, inputs in zip(self.parts, slices, strict=True))
        total: Tensor = sum(rest, first)
        return total


def slice_wide_layers(module: nn.Module) -> None:
    """Replace, in place, each layer that has more than four slices of inputs."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Linear) and layer.in_features > 4 * SLICE:
            module.set_submodule(name, _Sliced(layer))


def drop_pool_indices(graph: ov.Model) -> None:
    """A max pool that rounds its size up arrives in a form that writes indices, and only floats.

    The older form differs only where a window would start in the padding, and none of ours does.
    """
    for pool in graph.get_ops():
        if (facts := pool.get_attributes()).get("rounding_type") == "ceil_torch":
            geometry = (facts[key] for key in ("strides", "pads_begin", "pads_end", "kernel"))
            plain = ov.opset1.max_pool(pool.input_value(0), *geometry, "ceil")
            pool.output(0).replace(plain.output(0))


class Ports(NamedTuple):
    """Some of a graph's inputs and outputs."""

    inputs: slice = slice(0)
    outputs: slice = slice(0)


def in_16_bits(graph: ov.Model, ports: Ports) -> ov.Model:
    """Halve the bytes that pass through `ports`. The type that it computes in saves a copy too."""
    editor = ov.preprocess.PrePostProcessor(graph)
    inputs = map(editor.input, range(len(graph.inputs))[ports.inputs])
    outputs = map(editor.output, range(len(graph.outputs))[ports.outputs])
    for port in (*inputs, *outputs):
        port.tensor().set_element_type(ov.Type.bf16 if has_bf16(CPU) else ov.Type.f16)
    return editor.build()


class Front(nn.Module):
    """Takes the first blocks out of a MobileNet, which then reads this module's output.

    In a trained one they magnify bfloat16's errors, so they need a stage of their own.
    """

    channels = 24

    def __init__(self, backbone: MobileNetV3):
        super().__init__()
        self.layers, backbone.lower = backbone.lower[:5], backbone.lower[5:]

    def forward(self, pixels: Tensor) -> Tensor:
        front: Tensor = self.layers(pixels)
        return front
