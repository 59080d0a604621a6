"""The published weights that training starts from. Each downloads on first use."""

from collections.abc import Sequence

from safetensors.torch import load_file
from torch import Tensor

from frcnn.model.spec import Category
from frcnn.model.training.teacher import Teacher
from frcnn.weights.catalogue import DETR, VGG16
from frcnn.weights.importers.detr import import_detr, import_teacher


def detr_trunk() -> dict[str, Tensor]:
    """DETR's ResNet and encoder."""
    return import_detr(load_file(DETR.fetch()))


def detr_teacher(classes: Sequence[Category]) -> Teacher:
    """DETR's decoder."""
    return import_teacher(load_file(DETR.fetch()), classes)


def imagenet_vgg16() -> dict[str, Tensor]:
    """The 13 convolutions, which torchvision numbers as we do."""
    return {
        name.replace("features", "trunk.backbone.layers"): tensor
        for name, tensor in load_file(VGG16.fetch()).items()
        if name.startswith("features.")
    }
