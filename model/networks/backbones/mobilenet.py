"""MobileNetV3-Large (Howard et al., 2019)."""

from torch import Tensor, nn
from torch.nn import functional

from frcnn.model.networks.backbones.base import Backbone, Front
from frcnn.model.networks.hints import Hint, hinted
from frcnn.model.networks.layers import conv

# Kernel, expanded channels, squeezed channels (0 for no gate), outputs, stride.
RELU_BLOCKS = (
    (3, 16, 0, 16, 1),
    (3, 64, 0, 24, 2),
    (3, 72, 0, 24, 1),
    (5, 72, 24, 40, 2),
    (5, 120, 32, 40, 1),
    (5, 120, 32, 40, 1),
)
HARDSWISH_BLOCKS = (
    (3, 240, 0, 80, 2),
    (3, 200, 0, 80, 1),
    (3, 184, 0, 80, 1),
    (3, 184, 0, 80, 1),
    (3, 480, 120, 112, 1),
    (3, 672, 168, 112, 1),
    (5, 672, 168, 160, 2),
    (5, 960, 240, 160, 1),
    (5, 960, 240, 160, 1),
)


class Gate(nn.Module):
    """Squeeze and excitation: rescales each channel by what the whole map holds."""

    def __init__(self, channels: int, squeezed: int):
        super().__init__()
        self.squeeze = conv(channels, squeezed, 1)
        self.excite = conv(squeezed, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        summary = self.squeeze(x.mean((2, 3), keepdim=True)).relu()
        return x * functional.hardsigmoid(self.excite(summary))


class Block(nn.Module):
    """An inverted residual: expand, filter each channel, gate, project."""

    def __init__(self, inputs: int, row: tuple[int, ...], activation: type[nn.Module]):
        super().__init__()
        kernel, expanded, squeezed, outputs, stride = row
        layers = [conv(inputs, expanded, 1), activation()] if expanded != inputs else []
        layers += [conv(expanded, expanded, kernel, stride, groups=expanded), activation()]
        layers += [Gate(expanded, squeezed)] if squeezed else []
        self.layers = nn.Sequential(*layers, conv(expanded, outputs, 1))
        self.residual = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layers(x)
        return x + y if self.residual else y


class MobileNetV3(Backbone):
    """Gives the two maps that torchvision's pyramid reads.

    It stays in floats: the channels of a trained one differ too much in range to share a scale.
    """

    channels = (160, 960)
    strides = (32, 32)

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = [conv(3, 16, 3, 2), nn.Hardswish()]
        inputs = 16
        for rows, activation in ((RELU_BLOCKS, nn.ReLU), (HARDSWISH_BLOCKS, nn.Hardswish)):
            for row in rows:
                layers.append(Block(inputs, row, activation))
                inputs = row[3]
        self.lower = nn.Sequential(*layers[:-2])
        self.upper = nn.Sequential(*layers[-2:], conv(160, 960, 1), nn.Hardswish())
        hinted(self, Hint.FLOAT)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        lower = self.lower(pixels)
        return [lower, self.upper(lower)]

    def detach_front(self) -> Front:
        """In a trained network, the stem and the first three blocks magnify rounding errors."""
        front, self.lower = self.lower[:5], self.lower[5:]  # type: ignore[assignment]
        return Front(front, channels=24)
