"""The published backbones that our own models build on. Each downloads on first use."""

from safetensors.torch import load_file
from torch import Tensor

from frcnn.weights.catalogue import DETR, VGG16
from frcnn.weights.importers.detr import import_detr


def detr_trunk() -> dict[str, Tensor]:
    """DETR's ResNet and encoder."""
    return import_detr(load_file(DETR.fetch(), backend="pread"))


def imagenet_vgg16() -> dict[str, Tensor]:
    """The 13 convolutions, which torchvision numbers as we do."""
    return {
        name.replace("features", "trunk.backbone.layers"): tensor
        for name, tensor in load_file(VGG16.fetch(), backend="pread").items()
        if name.startswith("features.")
    }
