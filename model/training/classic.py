"""The starting point of the classic networks, VGG16 and ZF."""

from collections.abc import Iterable, Mapping
from typing import Literal

import torch
from torch import Tensor

from frcnn.model.model import Model
from frcnn.model.optimize.calibration import measuring_ranges
from frcnn.model.spec import Anchors, Architecture, Category, Pooling, Proposals, Resize, Spec
from frcnn.model.training.recipes import random_network, recipe_for


def classic_spec(
    backbone: Literal["vgg16", "zf"], classes: Iterable[Category], short_side: int | None = None
) -> Spec:
    """The paper's network with its anchors for COCO, which shrink with the input.

    The box head is 1,024 wide, not 4,096: it starts from nothing, and has to train on a CPU.
    """
    zoom = (short_side or 600) / 600
    channels, pooled_size = {"vgg16": (512, 7), "zf": (256, 6)}[backbone]
    return Spec(
        architecture=Architecture(backbone=backbone, channels=channels, rpn_softmax=True),
        resize=Resize(
            short_side=round(600 * zoom), long_side=round(1000 * zoom), method="antialiased"
        ),
        anchors=Anchors(sizes=(tuple(size * zoom for size in (64, 128, 256, 512)),), offset=0.5),
        proposals=Proposals(pre_nms=6000, post_nms=300),
        pooling=Pooling(method="max", size=pooled_size),
        classes=tuple(classes),
    )


@torch.no_grad()
def untrained_classic(
    spec: Spec, published: Mapping[str, Tensor], inputs: Iterable[Tensor]
) -> Model:
    """Random layers over any `published` ones, which are calibrated on (1, 3, M, N) `inputs`."""
    network = random_network(spec)
    network.load_state_dict(published, strict=False)
    with measuring_ranges(network) as ranges:
        for pixels in inputs if recipe_for(spec).frozen_backbone else ():
            network.trunk.backbone(pixels)
    return Model(spec.architecture.backbone, spec, network.state_dict(), ranges)
