"""What the architectures that can be trained share, and how their training differs."""

from dataclasses import dataclass, replace

import torch
from torch import nn

from frcnn.model.errors import ModelError
from frcnn.model.model import Model
from frcnn.model.networks.network import Network
from frcnn.model.spec import Spec


@dataclass(frozen=True)
class Recipe:
    """The defaults are the classic networks'."""

    frozen_backbone: bool = True
    anchor_ious: tuple[float, float] = (0.7, 0.3)
    """Above the first an anchor is positive, and below the second negative."""
    steps_per_update: int = 2
    calibration_images: int = 16


def recipe_for(spec: Spec) -> Recipe:
    """ZF has no published weights to start from, so all of it is trained."""
    return {
        "detr": Recipe(anchor_ious=(0.55, 0.4), steps_per_update=4, calibration_images=64),
        "vgg16": Recipe(),
        "zf": Recipe(frozen_backbone=False),
    }[spec.architecture.backbone]


@torch.no_grad()
def random_network(spec: Spec) -> Network:
    """Its predictors start near zero, and expect mostly background."""
    network = Network(spec)
    for name, layer in network.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, a=0 if "backbone" in name else 1)
            nn.init.zeros_(layer.get_parameter("bias"))
            if name.endswith(("scores", "deltas", "condition")):
                nn.init.normal_(layer.weight, std=0.002)
    network.trunk.rpn.scores.get_parameter("bias")[-spec.anchors.per_cell :] = -4.5
    network.head.scores.bias[0] = 1
    return network


def continued(earlier: Model, spec: Spec) -> Model:
    """A start with all that `earlier` has learnt. For other classes, their predictors are new."""
    layers = earlier.spec.architecture.model_copy(update={"refiner": spec.architecture.refiner})
    if layers != spec.architecture or not earlier.ranges:
        raise ModelError(f"{earlier.name} was not written by `frcnn train` with this --arch")
    tensors = random_network(spec).state_dict()
    by_class: tuple[str, ...] = ("head.scores", "head.context_scores")
    by_class += () if layers.class_agnostic else ("head.deltas",)
    for name, tensor in earlier.tensors.items():
        if earlier.spec.classes == spec.classes or not name.startswith(by_class):
            tensors[name] = tensor.float().clone()
    frozen = ("trunk.backbone",) if recipe_for(spec).frozen_backbone else ()
    ranges = {name: r for name, r in earlier.ranges.items() if name.startswith(frozen)}
    return replace(earlier, spec=spec, tensors=tensors, ranges=ranges)
