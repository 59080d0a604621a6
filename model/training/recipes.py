"""What the architectures that can be trained share, and how their training differs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from frcnn.model.errors import ModelError
from frcnn.model.model import Model
from frcnn.model.networks.hints import Hint, has_hint, weighted_layers
from frcnn.model.networks.lite.survey import Survey
from frcnn.model.networks.network import Network
from frcnn.model.spec import Spec


@dataclass(frozen=True)
class Recipe:
    """The defaults are the classic networks'."""

    frozen_backbone: bool = True
    anchor_ious: tuple[float, float] = (0.7, 0.3)
    """Above the first an anchor is positive, and below the second negative."""
    zooms: tuple[float, ...] = (15 / 19, 17 / 19, 1, 1)
    """The sizes of the views, as shares of the size that the model will serve at."""
    lessons_per_step: int = 2
    """One is on a fresh view. In any others, all but the RPN revisit a recent view."""
    steps_per_update: int = 2
    min_steps: int = 1200
    """The least that a run takes by default, however small its dataset."""
    calibration_images: int = 16


RECIPES = {
    "detr": Recipe(
        anchor_ious=(0.55, 0.4),
        zooms=(0.75, 0.8, 0.9, 1),
        lessons_per_step=1,
        steps_per_update=6,
        min_steps=1800,
        calibration_images=64,
    ),
    "vgg16": Recipe(),
    "zf": Recipe(frozen_backbone=False),  # It has no published weights to start from.
}


def recipe_for(spec: Spec) -> Recipe:
    """Look a model's recipe up by its backbone."""
    return RECIPES[spec.architecture.backbone]


@torch.no_grad()
def random_network(spec: Spec) -> Network:
    """Make a network whose predictors start near zero, and expect mostly background."""
    network = Network(spec)
    in_backbone = set(network.trunk.backbone.modules())
    refiner = network.head.refiner
    for _, layer in weighted_layers(network):
        nn.init.kaiming_normal_(layer.weight, a=0 if layer in in_backbone else 1)
        nn.init.zeros_(layer.get_parameter("bias"))
        if has_hint(layer, Hint.PREDICTOR) or (refiner and layer is refiner.condition):
            nn.init.normal_(layer.weight, std=0.002)
    for module in network.modules():
        if isinstance(module, Survey):
            module.start_silent()
    network.trunk.rpn.scores.get_parameter("bias")[-spec.anchors.per_cell :] = -4.5
    network.head.scores.bias[0] = 1
    return network


def continued(earlier: Model, spec: Spec, published: Mapping[str, Tensor]) -> Model:
    """A start with all that `earlier` has learnt. For other classes, their predictors are new."""
    added_since = spec.architecture.model_dump(include={"refiner", "pyramid_attention"})
    layers = earlier.spec.architecture.model_copy(update=added_since)
    if layers != spec.architecture or not earlier.ranges or not _holds(earlier, published):
        raise ModelError(f"{earlier.name} was not written by `frcnn train` with this --arch")
    network = random_network(spec)
    renewed = [] if earlier.spec.classes == spec.classes else network.head.class_predictors()
    renewed_names = _names_of(renewed, network)
    tensors = network.state_dict()
    for name, tensor in earlier.tensors.items():
        if name.rpartition(".")[0] not in renewed_names:
            tensors[name] = tensor.float().clone()
    frozen = network.trunk.backbone.modules() if recipe_for(spec).frozen_backbone else ()
    frozen_names = _names_of(frozen, network)
    ranges = {k: r for k, r in earlier.ranges.items() if k.partition(":")[0] in frozen_names}
    return replace(earlier, spec=spec, tensors=tensors, ranges=ranges)


def _holds(model: Model, published: Mapping[str, Tensor]) -> bool:
    """The trained model is written with the published weights, so it must learn over those."""
    return all(model.tensors[name].half().equal(x.half()) for name, x in published.items())


def _names_of(modules: Iterable[nn.Module], network: Network) -> set[str]:
    wanted = set(modules)
    return {name for name, module in network.named_modules() if module in wanted}
