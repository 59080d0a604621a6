"""Making sure that a module has nothing above its backbone that our spec leaves out."""

import logging
from collections.abc import Callable
from functools import partial

import torch
from torch import nn
from torchvision.models.detection import anchor_utils, faster_rcnn, roi_heads, rpn, transform
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from frcnn.model.errors import ModelError
from frcnn.model.networks.backbones.classifiers import WithoutWeights
from frcnn.model.networks.trunk import Trunk
from frcnn.model.ops.anchors import base_anchors
from frcnn.model.spec import Spec
from frcnn.weights.importers.torchvision.trees import kind_of, require_same, unsupported
from frcnn.weights.readers.modules import Recorded, record

log = logging.getLogger(__name__)

DETECTORS = ("FasterRCNN", "MaskRCNN", "KeypointRCNN", "GeneralizedRCNN")
STEPS: dict[str, type[nn.Module]] = {
    "transform": transform.GeneralizedRCNNTransform,
    "rpn": rpn.RegionProposalNetwork,
    "rpn.anchor_generator": anchor_utils.AnchorGenerator,
    "roi_heads": roi_heads.RoIHeads,
    "roi_heads.box_roi_pool": MultiScaleRoIAlign,
}
"""The modules whose settings are read into the spec, and the class that each must have."""
BACKBONES = ("BackboneWithFPN", "Sequential", "IntermediateLayerGetter")
HOOKS = ("_forward_hooks", "_forward_pre_hooks")


def require_usual_steps(module: Recorded) -> None:
    """Raise unless the steps that have no weights are torchvision's own."""
    for path, kind in STEPS.items():
        if (step := module.at(path)) is None:
            raise ModelError(f"it has no {path}, which is not supported")
        if step.kind != kind.__name__:
            raise unsupported(path, step)


def refuse_unseen_code(module: Recorded) -> None:
    """Raise for code that a pickle only names. A live module is run and compared instead."""
    advice = "is not supported in a pickle, which holds none of its code; use frcnn.save"
    backbone = module.children["backbone"]
    if kind_of(backbone) not in BACKBONES:
        raise ModelError(f"its backbone is a {backbone.kind}. That {advice}")
    for path, part in module.walk():
        if _is_patched(path, part):
            raise ModelError(f"{path or 'it'} has a hook or a replaced method. That {advice}")
    if module.kind not in DETECTORS:
        log.warning("%s is served as a FasterRCNN. frcnn.save would check that", module.kind)


def _is_patched(path: str, part: Recorded) -> bool:
    """Tell whether a module has a hook, or an attribute that hides one of its methods."""
    kind = STEPS.get(path, nn.Module)
    hides_a_method = any(
        callable(getattr(kind, name, None)) for name in part.attributes if not name.startswith("_")
    )
    return hides_a_method or any(part.attributes.get(name) for name in HOOKS)


def require_same_layers(module: Recorded, spec: Spec) -> None:
    """Compare the pyramid, the heads and the anchors with what torchvision builds from `spec`."""
    with torch.device("meta"):
        trunk = Trunk(spec)
    with torch.device("cpu"), WithoutWeights():
        expected = _layers_for(spec, trunk, module)
    parts = dict(module.walk())
    for path, ours in expected.items():
        require_same(parts[path], _as_in_release(parts[path], record(ours)), path)

    # These two were worked out from the settings once, and torchvision goes on using them.
    for level, cell in enumerate(parts["rpn.anchor_generator"].attributes["cell_anchors"] or ()):
        stated = base_anchors(spec.anchors, level, 1)
        if cell.shape != stated.shape or not torch.allclose(cell.float(), stated, rtol=0.01):
            raise ModelError("rpn.anchor_generator.cell_anchors do not follow from its sizes")
    scales = parts["roi_heads.box_roi_pool"].attributes["scales"]
    if scales and list(scales) != [1 / stride for stride in trunk.strides.features]:
        raise ModelError(f"roi_heads.box_roi_pool.scales is {scales}, which is not supported")


def _layers_for(spec: Spec, trunk: Trunk, module: Recorded) -> dict[str, nn.Module]:
    shape, side, parts = spec.architecture, spec.pooling.size, dict(module.walk())

    def norm(is_group_norm: bool, path: str) -> Callable[..., nn.Module] | None:
        if is_group_norm:
            return partial(nn.GroupNorm, shape.norm_groups)
        return nn.BatchNorm2d if path in parts else None

    head: nn.Module
    if "roi_heads.box_head.fc6" in parts:
        head = faster_rcnn.TwoMLPHead(shape.channels * side**2, shape.head_widths[0])
    else:
        third_layer = "roi_heads.box_head.0.2"  # A block has one only if it has a norm.
        head = faster_rcnn.FastRCNNConvFCHead(
            (shape.channels, side, side),
            list(shape.head_convs),
            list(shape.head_widths),
            norm(shape.head_norm, third_layer),
        )
    layers = {
        "rpn.head": rpn.RPNHead(shape.channels, spec.anchors.per_cell, shape.rpn_convs),
        "roi_heads.box_head": head,
        "roi_heads.box_predictor": faster_rcnn.FastRCNNPredictor(
            shape.head_widths[-1], 1 + len(spec.classes)
        ),
    }
    if trunk.pyramid:
        layers["backbone.fpn"] = FeaturePyramidNetwork(
            list(trunk.backbone.channels),
            shape.channels,
            LastLevelMaxPool(),
            norm(shape.pyramid_norm, "backbone.fpn.inner_blocks.0.1"),
        )
    return layers


def _as_in_release(theirs: Recorded, ours: Recorded) -> Recorded:
    """Before torchvision 0.13, the pyramid and the RPN held bare convolutions, not blocks."""
    children = {}
    for name, child in ours.children.items():
        their_child = theirs.children.get(name)
        is_bare = their_child and their_child.kind == "Conv2d"
        if is_bare and (ours.kind == "RPNHead" or len(child.children) == 1):
            children[name] = next(part for _, part in child.walk() if part.kind == "Conv2d")
        else:
            children[name] = _as_in_release(their_child, child) if their_child else child
    return Recorded(ours.origin, ours.attributes, children)
