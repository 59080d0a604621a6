"""Other arrangements of a stage, which compute the same and suit OpenVINO better."""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from frcnn.model.engines.openvino.library import ov
from frcnn.model.engines.openvino.stage import port_name
from frcnn.model.engines.openvino.target import Target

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


class _Convolved(nn.Module):
    """A dense layer as a 1×1 convolution, over a map with one cell for each of its rows."""

    def __init__(self, layer: nn.Linear):
        super().__init__()
        self.layer = nn.Conv2d(layer.in_features, layer.out_features, 1, device="meta")
        self.layer.weight = nn.Parameter(layer.weight[:, :, None, None])
        self.layer.bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        cells = x.reshape(1, 1, -1, self.layer.in_channels).permute(0, 3, 1, 2)
        rows: Tensor = self.layer(cells).permute(0, 2, 3, 1)
        return rows.reshape(*x.shape[:-1], self.layer.out_channels)


def convolve_dense_layers(module: nn.Module, names: Collection[str]) -> None:
    """Replace, in place, each dense layer that is among `names`."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Linear) and name in names:
            module.set_submodule(name, _Convolved(layer))


def drop_pool_indices(graph: ov.Model) -> None:
    """A max pool that rounds its size up arrives in a form that writes indices, and only floats.

    The older form differs only where a window would start in the padding, and none of ours does.
    """
    for pool in graph.get_ops():
        if (facts := pool.get_attributes()).get("rounding_type") == "ceil_torch":
            geometry = (facts[key] for key in ("strides", "pads_begin", "pads_end", "kernel"))
            plain = ov.opset1.max_pool(pool.input_value(0), *geometry, "ceil")
            pool.output(0).replace(plain.output(0))


def in_16_bits(graph: ov.Model, names: Collection[str], target: Target) -> ov.Model:
    """Halve the bytes of the named inputs and outputs. bfloat16 also saves a conversion."""
    half = ov.Type.bf16 if target.floats_in_bf16 else ov.Type.f16
    editor = ov.preprocess.PrePostProcessor(graph)
    for ports, edit in ((graph.inputs, editor.input), (graph.outputs, editor.output)):
        for port in ports:
            if port_name(port) in names:
                edit(port.any_name).tensor().set_element_type(half)
    return editor.build()
