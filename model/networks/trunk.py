"""The first dense stage: the backbone, the pyramid if there is one, and the RPN."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from frcnn.model.errors import ModelError
from frcnn.model.networks.backbones.base import Backbone
from frcnn.model.networks.backbones.borrowed import Borrowed
from frcnn.model.networks.backbones.classic import vgg16, zf
from frcnn.model.networks.backbones.mobilenet import MobileNetV3
from frcnn.model.networks.backbones.resnet import ResNet
from frcnn.model.networks.lite.detr import WhitenedDetr
from frcnn.model.networks.maps import Strides, by_level, level_names
from frcnn.model.networks.rpn import RpnHead
from frcnn.model.spec import Architecture, ResNetShape, Spec

BACKBONES: dict[str, Callable[[Architecture], Backbone]] = {
    "resnet": lambda shape: ResNet(shape.resnet or ResNetShape()),
    "mobilenet-v3": lambda _: MobileNetV3(),
    "detr": lambda _: WhitenedDetr(),
    "vgg16": lambda _: vgg16(),
    "zf": lambda _: zf(),
    "torchvision": Borrowed,
}


class Trunk(nn.Module):
    """Turns (B, 3, M, N) pixels into the named outputs that `Maps.of` collects."""

    def __init__(self, spec: Spec):
        super().__init__()
        self.backbone = backbone = BACKBONES[spec.architecture.backbone](spec.architecture)
        self.pyramid = backbone.make_pyramid(spec.architecture)
        self.rpn = RpnHead(spec)
        if not self.pyramid and backbone.channels[0] != spec.architecture.channels:
            raise ModelError(
                f"its backbone has no feature pyramid and gives {backbone.channels[0]} channels, "
                f"but its RPN reads {spec.architecture.channels}"
            )

        subsampled_top = [2 * backbone.strides[-1]] if self.pyramid else []
        strides = [*backbone.strides, *subsampled_top]
        self.pooled_levels = sorted(set(spec.pooling.levels or range(len(backbone.strides))))
        if self.pooled_levels[-1] >= len(strides):
            raise ModelError(f"pooling.levels must lie between 0 and {len(strides) - 1}")
        self.strides = Strides(
            rpn=strides,
            features=[strides[level] for level in self.pooled_levels],
            context=[backbone.strides[level] for level in backbone.context_levels],
        )
        self.context_channels = sum(backbone.channels[level] for level in backbone.context_levels)
        if len(spec.anchors.sizes) != len(self.strides.rpn):
            raise ModelError(f"anchors.sizes needs {len(self.strides.rpn)} lists, one for each map")

    @property
    def pooled_outputs(self) -> list[str]:
        """The names of the outputs that regions are pooled from, which 16 bits suffice for."""
        features = level_names("features", len(self.strides.features))
        return features + level_names("context", len(self.strides.context))

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        pixels = pixels.contiguous(memory_format=torch.channels_last)  # Faster in eager PyTorch.
        return self.above_backbone(self.backbone(pixels))

    def above_backbone(self, backbone_maps: list[Tensor], rpn: bool = True) -> dict[str, Tensor]:
        """Run the rest of `forward`, as training does. Without `rpn`, its maps are left out."""
        levels = self.pyramid(backbone_maps) if self.pyramid else backbone_maps
        verdicts = [self.rpn(level) for level in levels] if rpn else []
        outputs = {
            **by_level("objectness", [objectness for objectness, _ in verdicts]),
            **by_level("deltas", [deltas for _, deltas in verdicts]),
            **by_level("features", [levels[i] for i in self.pooled_levels]),
            **by_level("context", [backbone_maps[i] for i in self.backbone.context_levels]),
        }
        return {name: _channels_last(output) for name, output in outputs.items()}


def _channels_last(x: Tensor) -> Tensor:
    """`x.permute(0, 2, 3, 1)`, in the one form that OpenVINO copies quickly at dynamic sizes."""
    rows = x.permute(2, 0, 3, 1).flatten(2).transpose(0, 1)
    return rows.reshape(x.shape[0], x.shape[2], x.shape[3], x.shape[1])
