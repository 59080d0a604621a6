"""A whole network, as its two dense stages. Their inputs and outputs are channels-last."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from torch import Tensor, nn

from frcnn.model.networks.classic import vgg16, zf
from frcnn.model.networks.detr import WhitenedDetr
from frcnn.model.networks.heads import BoxHead, RpnHead
from frcnn.model.networks.mobilenet import MobileNetV3
from frcnn.model.networks.pyramid import MixingPyramid, Pyramid
from frcnn.model.networks.resnet import ResNet
from frcnn.model.spec import Architecture, ResNetShape, Spec


class Maps(NamedTuple):
    """The trunk's outputs for one image, by kind. Each is channels-last: (H, W, ·)."""

    objectness: Sequence[Tensor]
    deltas: Sequence[Tensor]
    features: Sequence[Tensor]
    context: Sequence[Tensor]

    @classmethod
    def of(cls, outputs: Sequence[Tensor], shape: Architecture, image: int = 0) -> Self:
        """Sort the trunk's outputs for one image of a batch."""
        maps = [output[image] for output in outputs]
        levels, end = len(shape.strides), len(maps) - len(shape.context_strides)
        return cls(maps[:levels], maps[levels : 2 * levels], maps[2 * levels : end], maps[end:])


class Trunk(nn.Module):
    """The backbone, the pyramid if there is one, and the RPN's convolutions."""

    def __init__(self, spec: Spec):
        super().__init__()
        self.shape = shape = spec.architecture
        self.context_channels: Sequence[int] = ()
        self.backbone: nn.Module
        self.pyramid: nn.Module = nn.Identity()
        match shape.backbone:
            case "resnet":
                self.backbone = resnet = ResNet(shape.resnet or ResNetShape())
                self.pyramid = Pyramid(resnet.channels, shape.channels)
            case "mobilenet-v3":
                self.backbone = MobileNetV3()
                self.pyramid = Pyramid(MobileNetV3.channels, shape.channels)
            case "detr":
                self.backbone = WhitenedDetr()
                self.pyramid = MixingPyramid(WhitenedDetr.channels, shape.channels)
                self.context_channels = WhitenedDetr.channels[1:]
            case "vgg16":
                self.backbone = vgg16()
            case "zf":
                self.backbone = zf()
        self.rpn = RpnHead(spec)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """(B, M, N, 3) pixels to the fields of `Maps`, in a row."""
        return self.above_backbone(self.backbone(pixels.permute(0, 3, 1, 2)))

    def above_backbone(self, backbone_maps: list[Tensor]) -> list[Tensor]:
        """The rest of `forward`, for training over a frozen backbone."""
        levels = self.pyramid(backbone_maps) if len(backbone_maps) > 1 else backbone_maps
        objectness, deltas = zip(*(self.rpn(level) for level in levels), strict=True)
        features = levels[: len(self.shape.pooled_strides)]
        context = backbone_maps[len(backbone_maps) - len(self.context_channels) :]
        return [x.permute(0, 2, 3, 1) for x in (*objectness, *deltas, *features, *context)]


class Network(nn.Module):
    """The two stages that an engine runs."""

    def __init__(self, spec: Spec):
        super().__init__()
        self.trunk = Trunk(spec)
        self.head = BoxHead(spec, self.trunk.context_channels)
