"""3×3 convolutions with two thirds of the multiplications (Lavin and Gray, 2016).

Only the rows are transformed. In OpenVINO, doing the columns too costs more in copies than it
saves.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

MIN_CHANNELS = 256
"""Below this, the extra passes over a map cost as much as the multiplications that they save."""

TERMS = (
    ((-1, 0, 1), (1, 0, 0)),
    ((0, 1, 1), (0.5, 0.5, 0.5)),
    ((0, -1, 1), (0.5, -0.5, 0.5)),
    ((0, 0, 1, 0, -1), (0, 0, 1)),
)
"""F(2, 3). Each term mixes the rows around an even one, and mixes the kernel's three rows."""


class Winograd(nn.Module):
    """Makes each pair of output rows from four 1×3 convolutions, where `layer` takes six."""

    def __init__(self, layer: nn.Conv2d):
        super().__init__()
        self.terms = nn.ModuleList()
        biases = (None, layer.bias, None, None)  # Both rows add the second term.
        for (rows, kernel_rows), bias in zip(TERMS, biases, strict=True):
            mix = layer.weight.new_tensor(rows)[:, None].repeat(layer.in_channels, 1, 1, 1)
            kernel = layer.weight.new_tensor([kernel_rows]) @ layer.weight.detach()
            mixing = _conv(mix, None, stride=(2, 1), groups=len(mix))
            self.terms.append(nn.Sequential(mixing, _conv(kernel, bias)))

    def forward(self, x: Tensor) -> Tensor:
        a, b, c, d = (term(x) for term in self.terms)
        return interleave(b + c - a, b - c - d, x)


def interleave(even: Tensor, odd: Tensor, like: Tensor) -> Tensor:
    """The rows of two maps in turn. Unlike a reshape, this stays channels-last in OpenVINO."""
    size = like.shape[2:]
    is_even = torch.arange(size[0]).view(1, 1, -1, 1) % 2 == 0
    return functional.interpolate(even, size).where(is_even, functional.interpolate(odd, size))


torch.fx.wrap("interleave")


def _conv(
    weight: Tensor, bias: Tensor | None, stride: tuple[int, int] = (1, 1), groups: int = 1
) -> nn.Conv2d:
    outputs, inputs, height, width = weight.shape
    shape = (inputs * groups, outputs, (height, width), stride, (height // 2, width // 2))
    layer = nn.Conv2d(*shape, groups=groups, device="meta")
    layer.weight, layer.bias = nn.Parameter(weight), bias
    return layer


def use_winograd(module: nn.Module) -> None:
    """Replace, in place, each convolution that gains by it and that has the usual geometry."""
    for name, layer in list(module.named_modules()):
        match layer:
            case nn.Conv2d(
                kernel_size=(3, 3),
                stride=(1, 1),
                padding=(1, 1),
                padding_mode="zeros",
                dilation=(1, 1),
                groups=1,
            ) if layer.in_channels >= MIN_CHANNELS:
                module.set_submodule(name, Winograd(layer))
