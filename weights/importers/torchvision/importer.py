"""From a torchvision checkpoint to our model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from frcnn.model.labels.standard import COCO_90
from frcnn.model.model import Model
from frcnn.model.spec import Anchors, Architecture, Pixels, Pooling, Proposals, Resize, Spec
from frcnn.weights.importers.layers import (
    Heads,
    drop_other_heads,
    has_group_norm,
    take_blocks,
    take_pyramid,
    without_background,
)
from frcnn.weights.importers.tensors import Source
from frcnn.weights.importers.torchvision import audit
from frcnn.weights.importers.torchvision.backbones import BODY, take_backbone
from frcnn.weights.importers.torchvision.bodies import LATERALS
from frcnn.weights.importers.torchvision.settings import settings_of_arguments, settings_of_module
from frcnn.weights.importers.torchvision.trees import kind_of
from frcnn.weights.labels import default_classes
from frcnn.weights.overrides import POOLED_MAPS, UNKNOWABLE, with_stated
from frcnn.weights.readers.checkpoint import Checkpoint
from frcnn.weights.readers.modules import Recorded

SIZES = (32, 64, 128, 256, 512)
GREY = Pixels(order="grey", mean=(114.495,), std=(57.63,))
"""The averages of ImageNet's three channels."""
GROUPS = "architecture.norm_groups"
OLD_NAMES = {  # Before torchvision 0.13.
    r"(fpn\.\w+_blocks\.\d+)\.(weight|bias)$": r"\1.0.\2",
    r"rpn\.head\.conv\.(weight|bias)$": r"rpn.head.conv.0.0.\1",
}


def import_torchvision(
    name: str,
    checkpoint: Checkpoint,
    *,
    builder: str | None = None,
    epsilon: float | None = None,
    stated: Mapping[str, Any] | None = None,
) -> Model:
    """`builder` is the function that made the model, and `stated` is what a spec file says."""
    module, stated = checkpoint.module, stated or {}
    source = Source(checkpoint.tensors, epsilon)
    source.rename(OLD_NAMES)
    drop_other_heads(source)
    groups = stated.get(GROUPS, Architecture.model_fields["norm_groups"].default)
    if module:
        audit.require_usual_steps(module)
        source.epsilons = {k: v["eps"] for k, v in _attributes(module, "BatchNorm2d").items()}
        norms = _attributes(module, "GroupNorm").values()
        groups = [groups, *(norm["num_groups"] for norm in norms)][-1]

    start = f"{BODY}."
    body = {k.removeprefix(start): v for k, v in stated.items() if k.startswith(start)}
    laterals = len(source.series(LATERALS))
    maps = laterals + 1
    backbone = take_backbone(source, module, body, groups)
    pyramid, heads = take_pyramid(source, group_norm=True), _take_heads(source)
    shape = heads.architecture(
        **backbone.fields, pyramid_norm=has_group_norm(pyramid.values()), norm_groups=groups
    )
    spec = Spec(
        architecture=shape,
        resize=Resize(short_side=800, long_side=1333, method="torchvision"),
        pixels=GREY if backbone.is_grey else Pixels(),
        anchors=Anchors(sizes=_usual_sizes(maps, heads.anchors), style="torchvision"),
        proposals=Proposals(min_score=0.05 if shape.backbone == "mobilenet-v3" else 0),
        pooling=Pooling(
            size=heads.pooled_size, aligned=False, levels=(0, 1, 2, 3) if laterals > 4 else None
        ),
        classes=default_classes(heads.classes, 1, COCO_90),
    )
    model = Model(name, spec, source.finish(backbone.layers | pyramid | heads.layers()))
    if module:
        model = with_stated(model, settings_of_module(module, maps, laterals > 0))
        audit.require_same_layers(module, model.spec)
        return replace(model, assumed=("classes",))

    has_groups = shape.pyramid_norm or shape.head_norm or (shape.body and shape.body.group_norm)
    assumed = [*UNKNOWABLE, "resize.pad_multiple", "pooling.samples"]
    assumed += POOLED_MAPS if laterals else []
    assumed += [GROUPS] if has_groups else []
    assumed += [] if body else [BODY]
    assumed += ["batch_norm_epsilon"] if epsilon is None else []
    model = replace(model, assumed=tuple(assumed))
    return with_stated(model, settings_of_arguments(checkpoint, builder, maps))


def _attributes(module: Recorded, kind: str) -> dict[str, Mapping[str, Any]]:
    return {path: part.attributes for path, part in module.walk() if kind_of(part) == kind}


def _usual_sizes(maps: int, per_cell: int) -> tuple[tuple[int, ...], ...]:
    """Give the sizes of torchvision's own models and of its tutorial, which have three ratios."""
    if per_cell == 3 * len(SIZES):
        return (SIZES,) * maps
    if maps == 1:
        return (SIZES[2:],)
    return tuple((SIZES[0] * 2**level,) for level in range(maps))


def _take_heads(source: Source) -> Heads:
    head = "roi_heads.box_head"
    convs = take_blocks(source, head, group_norm=True)
    hidden = source.series(f"{head}.fc{{}}", 6) or source.series(f"{head}.{{}}", len(convs) + 1, 2)
    return Heads(
        rpn_convs=take_blocks(source, "rpn.head.conv"),
        rpn_scores=source.take("rpn.head.cls_logits"),
        rpn_deltas=source.take("rpn.head.bbox_pred"),
        convs=convs,
        hidden=[source.take(name) for name in hidden or [f"{head}.fc6"]],
        scores=source.take("roi_heads.box_predictor.cls_score"),
        deltas=without_background(source.take("roi_heads.box_predictor.bbox_pred")),
    )
