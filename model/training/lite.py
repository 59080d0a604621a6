"""The starting point of `resnet50-lite`: its spec, and all of it that is fitted in closed form."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from frcnn.model.model import Model
from frcnn.model.networks.lite.detr import WhitenedDetr
from frcnn.model.optimize.calibration import measuring_ranges
from frcnn.model.spec import Anchors, Architecture, Category, Postprocess, Proposals, Resize, Spec
from frcnn.model.training.recipes import random_network


def lite_spec(classes: Iterable[Category], short_side: int | None = None) -> Spec:
    """`resnet50-lite` for these classes."""
    side = short_side or 640
    return Spec(
        architecture=Architecture(
            backbone="detr",
            channels=96,
            head_widths=(512, 512),
            class_agnostic=True,
            split_scores=True,
            refiner=True,
            pyramid_attention=True,
        ),
        resize=Resize(short_side=side, long_side=side * 8 // 5, method="antialiased", stretch=True),
        anchors=Anchors(sizes=((28, 52), (80, 124), (180, 256), (360, 512)), offset=0.5),
        proposals=Proposals(pre_nms=400, post_nms=128, second_look=64),
        postprocess=Postprocess(iou_threshold=0.4, voting=True, one_label=True),
        classes=tuple(classes),
    )


@torch.no_grad()
def untrained_lite(spec: Spec, published: Mapping[str, Tensor], inputs: Iterable[Tensor]) -> Model:
    """DETR's trunk, whitened and calibrated on (1, 3, M, N) `inputs`, under random heads."""
    network = random_network(spec)
    network.load_state_dict(published, strict=False)

    backbone = network.trunk.backbone
    assert isinstance(backbone, WhitenedDetr)
    cells: list[list[Tensor]] = [[] for _ in backbone.whiten]
    with measuring_ranges(network) as ranges:
        for pixels in inputs:
            maps = backbone.detr(pixels)
            for seen, whiten, feature in zip(cells, backbone.whiten, maps, strict=True):
                whiten(feature)
                rows = feature[0].flatten(1).T
                seen.append(rows[torch.randperm(len(rows))[:500]])
    for whiten, seen in zip(backbone.whiten, cells, strict=True):
        _fit_whitening(whiten, torch.cat(seen))
    return Model("resnet50-lite", spec, network.state_dict(), ranges)


def _fit_whitening(layer: nn.Module, cells: Tensor) -> None:
    """Make a 1×1 convolution project (cells, C) on their main components, at unit variance.

    A floor under the variance keeps the weakest components, which are mostly noise, small.
    """
    weight, bias = layer.get_parameter("weight"), layer.get_parameter("bias")
    variances, directions = torch.linalg.eigh(cells.T.cov().double())
    variances, directions = variances[-len(weight) :], directions[:, -len(weight) :]
    projection = (directions / (variances + 0.05 * variances.mean()).sqrt()).T.half().float()
    weight.copy_(projection.view_as(weight))
    bias.copy_(-projection @ cells.mean(0))
