"""The backbones of the Faster R-CNN paper. Each gives one map, at stride 16.

Their pooling rounds up, as Caffe's does.
"""

from torch import Tensor, nn
from torch.nn import functional

from frcnn.model.networks.backbones.base import Backbone
from frcnn.model.networks.layers import conv
from frcnn.model.spec import Architecture


class Classic(Backbone):
    """A plain stack of layers."""

    strides = (16,)

    def __init__(self, layers: list[nn.Module], channels: int):
        super().__init__()
        self.channels = (channels,)
        self.layers = nn.Sequential(*layers)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return [self.layers(pixels)]

    def make_pyramid(self, shape: Architecture) -> None:
        """The RPN and pooling read the one map as it is."""


class WithinChannelNorm(nn.Module):
    """Caffe's local response normalisation over 3×3 cells of one channel."""

    def forward(self, x: Tensor) -> Tensor:
        x = x.float()  # In fp16, the square of 256 overflows.
        energy = functional.avg_pool2d(x * x, 3, stride=1, padding=1)
        return x * (1 + 5e-5 * energy).pow(-0.75)


def vgg16() -> Classic:
    """13 convolutions, 13 ReLUs and 4 poolings; 512 channels."""
    layers: list[nn.Module] = []
    inputs = 3
    for outputs, count in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(count):
            layers += [conv(inputs, outputs, 3), nn.ReLU()]
            inputs = outputs
        layers.append(nn.MaxPool2d(2, ceil_mode=True))
    return Classic(layers[:-1], 512)


def zf() -> Classic:
    """Zeiler and Fergus's five convolutions; 256 channels."""
    layers: list[nn.Module] = []
    for strided in (conv(3, 96, 7, 2), conv(96, 256, 5, 2)):
        layers += [strided, nn.ReLU(), WithinChannelNorm(), nn.MaxPool2d(3, 2, 1, ceil_mode=True)]
    for inputs, outputs in ((256, 384), (384, 384), (384, 256)):
        layers += [conv(inputs, outputs, 3), nn.ReLU()]
    return Classic(layers, 256)
