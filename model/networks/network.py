"""A whole network, as its two dense stages. What passes between them is channels-last."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from frcnn.model.errors import ModelError
from frcnn.model.model import Model
from frcnn.model.networks.backbones.classic import vgg16, zf
from frcnn.model.networks.backbones.mobilenet import MobileNetV3
from frcnn.model.networks.backbones.resnet import ResNet
from frcnn.model.networks.heads import BoxHead, RpnHead
from frcnn.model.networks.lite.detr import WhitenedDetr
from frcnn.model.networks.pyramid import MixingPyramid, Pyramid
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
        end = len(maps) - len(shape.context_strides)
        levels = (end - len(shape.pooled_strides)) // 2
        return cls(maps[:levels], maps[levels : 2 * levels], maps[2 * levels : end], maps[end:])


class Trunk(nn.Module):
    """The backbone, the pyramid if there is one, and the RPN's convolutions."""

    def __init__(self, spec: Spec):
        super().__init__()
        self.shape = shape = spec.architecture
        self.context_channels: Sequence[int] = ()
        self.backbone: nn.Module
        self.pyramid: Pyramid | None = None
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
        """(B, 3, M, N) pixels to the fields of `Maps`, in a row."""
        pixels = pixels.contiguous(memory_format=torch.channels_last)  # Faster in eager PyTorch.
        return self.above_backbone(self.backbone(pixels))

    def above_backbone(self, backbone_maps: list[Tensor], rpn: bool = True) -> list[Tensor]:
        """The rest of `forward`, for training. Without `rpn`, its maps are left out."""
        levels = self.pyramid(backbone_maps) if self.pyramid else backbone_maps
        objectness, deltas = zip(*map(self.rpn, levels), strict=True) if rpn else ((), ())
        features = levels[: len(self.shape.pooled_strides)]
        context = backbone_maps[len(backbone_maps) - len(self.context_channels) :]
        return [channels_last(x) for x in (*objectness, *deltas, *features, *context)]


def channels_last(x: Tensor) -> Tensor:
    """`x.permute(0, 2, 3, 1)`, in the one form that OpenVINO copies quickly at free sizes."""
    rows = x.permute(2, 0, 3, 1).flatten(2).transpose(0, 1)
    return rows.reshape(x.shape[0], x.shape[2], x.shape[3], x.shape[1])


class Network(nn.Module):
    """The two stages that an engine runs."""

    def __init__(self, spec: Spec):
        super().__init__()
        self.spec = spec
        self.trunk = Trunk(spec)
        self.head = BoxHead(spec, self.trunk.context_channels)


def load_network(model: Model) -> Network:
    """Build a model's float32 network. It shares memory with the model's tensors."""
    with torch.device("meta"):
        network = Network(model.spec)
    needed = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
    found = {name: tuple(tensor.shape) for name, tensor in model.tensors.items()}
    for name in needed | found:
        if needed.get(name) != found.get(name):
            raise ModelError(
                f"the weights of {model.name} do not fit its spec: {name} is "
                f"{found.get(name, 'missing')} where the spec needs {needed.get(name, 'none')}"
            )
    network.load_state_dict({k: v.float() for k, v in model.tensors.items()}, assign=True)
    return network.eval().requires_grad_(False)
