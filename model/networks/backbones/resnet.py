"""ResNet, ResNeXt and Wide ResNet."""

import torch
from torch import Tensor, nn

from frcnn.model.networks.backbones.base import Backbone
from frcnn.model.networks.hints import Hint, hinted
from frcnn.model.networks.layers import conv
from frcnn.model.spec import ResNetShape


class Block(nn.Module):
    """Two or three convolutions beside a shortcut."""

    def __init__(self, inputs: int, width: int, outputs: int, stride: int, shape: ResNetShape):
        super().__init__()
        first, second = (stride, 1) if shape.stride_in_1x1 else (1, stride)
        self.convs = nn.ModuleList(
            [
                conv(inputs, width, 1, first),
                conv(width, width, 3, second, shape.groups),
                conv(width, outputs, 1),
            ]
            if shape.bottleneck
            else [conv(inputs, outputs, 3, stride), conv(outputs, outputs, 3)]
        )
        self.shortcut: nn.Module = nn.Identity()
        if inputs != outputs:
            self.shortcut = hinted(conv(inputs, outputs, 1, stride), Hint.INTEGER_OUTPUT)

    def forward(self, x: Tensor) -> Tensor:
        first, *rest = self.convs
        y: Tensor = first(x)
        for layer in rest:
            y = layer(y.relu())
        return torch.relu(y + self.shortcut(x))


class ResNet(Backbone):
    """Gives the maps C2 to C5."""

    strides = (4, 8, 16, 32)

    def __init__(self, shape: ResNetShape):
        super().__init__()
        self.channels = [(256 if shape.bottleneck else 64) * 2**stage for stage in range(4)]
        self.stem = conv(3, 64, 7, 2)
        self.pool = nn.MaxPool2d(3, 2, padding=1)
        self.stages = nn.ModuleList()
        inputs = 64
        for stage, (count, outputs) in enumerate(zip(shape.blocks, self.channels, strict=True)):
            width = shape.width * 2**stage
            blocks = [Block(inputs, width, outputs, 2 if stage else 1, shape)]
            blocks += [Block(outputs, width, outputs, 1, shape) for _ in range(count - 1)]
            self.stages.append(nn.Sequential(*blocks))
            inputs = outputs

    def forward(self, pixels: Tensor) -> list[Tensor]:
        maps = [self.pool(self.stem(pixels).relu())]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]
