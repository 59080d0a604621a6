"""torchvision's Faster R-CNN: a ResNet or MobileNetV3 under a feature pyramid."""

import re
from typing import Any

import torch
from torch import nn

from frcnn.model.errors import ModelError
from frcnn.model.labels.standard import COCO_90
from frcnn.model.model import Model
from frcnn.model.networks.backbones.mobilenet import MobileNetV3
from frcnn.model.spec import Anchors, Pooling, Proposals, Resize, Spec
from frcnn.weights.importers.layers import (
    Heads,
    drop_other_heads,
    take_blocks,
    take_pyramid,
    take_resnet,
    without_background,
)
from frcnn.weights.importers.tensors import Layer, Source
from frcnn.weights.labels import default_classes
from frcnn.weights.overrides import UNKNOWABLE, with_stated
from frcnn.weights.readers.checkpoint import Checkpoint

SIZES = (32, 64, 128, 256, 512)
OLD_NAMES = {  # Before torchvision 0.13.
    r"(fpn\.\w+_blocks\.\d+)\.(weight|bias)$": r"\1.0.\2",
    r"rpn\.head\.conv\.(weight|bias)$": r"rpn.head.conv.0.0.\1",
}
MOBILENET_320 = {
    "resize.short_side": 320,
    "resize.long_side": 640,
    "proposals.pre_nms": 150,
    "proposals.post_nms": 150,
}


def import_torchvision(
    name: str, checkpoint: Checkpoint, builder: str | None, epsilon: float | None
) -> Model:
    """`builder` is the torchvision function that made the model, where that is known."""
    if epsilon is None:
        epsilon = checkpoint.get("model.backbone.body.bn1.eps")
    source = Source(checkpoint.tensors, 1e-5 if epsilon is None else epsilon)
    source.rename(OLD_NAMES)
    drop_other_heads(source)
    if "backbone.fpn.inner_blocks.0.0" not in source:
        raise ModelError("its backbone has no feature pyramid, which is not supported")

    backbone: dict[str, Any]
    if is_resnet := "backbone.body.layer1.0.conv1" in source:
        shape, layers = take_resnet(source, "backbone.body.", "trunk.backbone")
        backbone = {"backbone": "resnet", "resnet": shape}
    else:
        backbone, layers = {"backbone": "mobilenet-v3"}, _take_mobilenet(source)
    layers |= take_pyramid(source)
    heads = _take_heads(source)
    spec = Spec(
        architecture=heads.architecture(**backbone),
        resize=Resize(short_side=800, long_side=1333, method="torchvision"),
        anchors=Anchors(
            sizes=tuple((size,) for size in SIZES) if is_resnet else (SIZES,) * 3,
            style="torchvision",
        ),
        proposals=Proposals(min_score=0 if is_resnet else 0.05),
        pooling=Pooling(size=heads.pooled_size, aligned=False),
        classes=default_classes(heads.classes, 1, COCO_90),
    )
    assumed = (*UNKNOWABLE, "batch_norm_epsilon") if epsilon is None else UNKNOWABLE
    model = Model(name, spec, source.finish(layers | heads.layers()), assumed=assumed)
    # The reference training script records the builder's name among its arguments.
    if (builder or checkpoint.get("args.model")) == "fasterrcnn_mobilenet_v3_large_320_fpn":
        model = with_stated(model, MOBILENET_320)
    return with_stated(model, _settings_of_module(checkpoint))


def _take_mobilenet(source: Source) -> dict[str, Layer]:
    """Our convolutions and torchvision's come in the same order."""
    with torch.device("meta"):
        modules = MobileNetV3().named_modules(prefix="trunk.backbone")
    ours = [name for name, module in modules if isinstance(module, nn.Conv2d)]
    theirs = [
        name.removesuffix(".weight")
        for name, tensor in source.tensors.items()
        if name.startswith("backbone.body.") and tensor.dim() == 4
    ]
    if len(ours) != len(theirs):
        raise ModelError("its backbone is neither a ResNet nor MobileNetV3-Large")
    theirs.sort(key=lambda name: [int(number) for number in re.findall(r"\d+", name)])
    return {
        target: source.take(conv, f"{conv[:-1]}1" if conv.endswith(".0") else None)
        for target, conv in zip(ours, theirs, strict=True)
    }


def _take_heads(source: Source) -> Heads:
    convs = take_blocks(source, "roi_heads.box_head")
    hidden = source.series("roi_heads.box_head.fc{}", 6) or [f"roi_heads.box_head.{len(convs) + 1}"]
    return Heads(
        rpn_convs=take_blocks(source, "rpn.head.conv"),
        rpn_scores=source.take("rpn.head.cls_logits"),
        rpn_deltas=source.take("rpn.head.bbox_pred"),
        convs=convs,
        hidden=[source.take(name) for name in hidden],
        scores=source.take("roi_heads.box_predictor.cls_score"),
        deltas=without_background(source.take("roi_heads.box_predictor.bbox_pred")),
    )


def _settings_of_module(checkpoint: Checkpoint) -> dict[str, Any]:
    """A model that was pickled whole, not as a state dictionary, records all of its settings."""

    def get(path: str) -> Any:
        return checkpoint.get(f"model.{path}")

    if get("transform.min_size") is None:
        return {}
    ratios = get("rpn.anchor_generator.aspect_ratios")
    if get("transform.fixed_size") or any(level != ratios[0] for level in ratios):
        raise ModelError(
            "a fixed input size, or anchor ratios that vary by level, is not supported"
        )
    return {
        "resize.short_side": get("transform.min_size")[-1],
        "resize.long_side": get("transform.max_size"),
        "resize.pad_multiple": get("transform.size_divisible"),
        "pixels.mean": [255 * value for value in get("transform.image_mean")],
        "pixels.std": [255 * value for value in get("transform.image_std")],
        "anchors.sizes": get("rpn.anchor_generator.sizes"),
        "anchors.ratios": ratios[0],
        "proposals.pre_nms": get("rpn._pre_nms_top_n.testing"),
        "proposals.post_nms": get("rpn._post_nms_top_n.testing"),
        "proposals.iou_threshold": get("rpn.nms_thresh"),
        "proposals.min_score": get("rpn.score_thresh"),
        "pooling.samples": max(0, get("roi_heads.box_roi_pool.sampling_ratio")),
        "postprocess.iou_threshold": get("roi_heads.nms_thresh"),
        "postprocess.delta_weights": get("roi_heads.box_coder.weights"),
    }
