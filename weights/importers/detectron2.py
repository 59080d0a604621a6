"""Detectron2's Faster R-CNN with a ResNet and a feature pyramid."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from frcnn.model.errors import ModelError
from frcnn.model.labels.standard import COCO_80
from frcnn.model.model import Model
from frcnn.model.ops.boxes import sizes
from frcnn.model.spec import Anchors, Pixels, Pooling, Proposals, Resize, Spec
from frcnn.weights.importers.detectron2_config import STRIDE_FIELD, settings_of_config
from frcnn.weights.importers.layers import (
    Heads,
    drop_other_heads,
    take_blocks,
    take_pyramid,
    take_resnet,
)
from frcnn.weights.importers.tensors import Source
from frcnn.weights.labels import default_classes
from frcnn.weights.overrides import POOLED_MAPS, UNKNOWABLE, with_stated
from frcnn.weights.readers.checkpoint import Checkpoint

ASSUMED = (
    *UNKNOWABLE,
    *POOLED_MAPS,
    STRIDE_FIELD,
    *("anchors.offset", "pooling.method", "pooling.samples", "pooling.aligned"),
)
CELL_ANCHORS = "proposal_generator.anchor_generator.cell_anchors"
TO_TORCHVISION_NAMES = {
    r"bottom_up\.stem\.": "body.",
    **{rf"bottom_up\.res{level}\.": f"body.layer{level - 1}." for level in range(2, 6)},
    **{rf"fpn_lateral{level}\.": f"fpn.inner_blocks.{level - 2}.0." for level in range(2, 6)},
    **{rf"fpn_output{level}\.": f"fpn.layer_blocks.{level - 2}.0." for level in range(2, 6)},
    **{rf"box_head\.conv{index + 1}\.": f"box_head.{index}.0." for index in range(8)},
    r"shortcut\.": "downsample.0.",
    r"conv(\d)\.norm\.": r"bn\1.",
    r"\.0\.norm\.": ".1.",
    r"rpn_head\.conv\.(weight|bias)$": r"rpn_head.conv.conv0.\1",
}


def import_detectron2(name: str, checkpoint: Checkpoint, config: Path | None) -> Model:
    """Without `config`, the settings are those of the model zoo."""
    source = Source(checkpoint.tensors)
    source.rename(TO_TORCHVISION_NAMES)
    source.drop(rf"{CELL_ANCHORS}|pixel_(mean|std)$")
    drop_other_heads(source)
    if "backbone.body.conv1" not in source:
        raise ModelError("only Detectron2's ResNet FPN models are supported, not C4, DC5 or others")
    shape, layers = take_resnet(source, "backbone.body.", "trunk.backbone")
    layers |= take_pyramid(source)
    heads = _take_heads(source)

    is_resnext = shape.groups > 1  # The zoo's ResNeXt started from other ImageNet weights.
    shape = shape.model_copy(update={"stride_in_1x1": not is_resnext})
    spec = Spec(
        architecture=heads.architecture(backbone="resnet", resnet=shape),
        resize=Resize(short_side=800, long_side=1333, method="pillow"),
        pixels=Pixels(
            order="bgr",
            mean=(103.53, 116.28, 123.675),
            std=(57.375, 57.12, 58.395) if is_resnext else (1, 1, 1),
        ),
        anchors=Anchors(sizes=((32,), (64,), (128,), (256,), (512,))),
        proposals=Proposals(min_input_size=1e-6),
        pooling=Pooling(size=heads.pooled_size, samples=0),
        classes=default_classes(heads.classes, 0, COCO_80),
    )
    tensors = source.finish(layers | heads.layers())
    model = Model(name, spec, tensors, assumed=ASSUMED)
    if config:  # What a config leaves out is Detectron2's default, which is no assumption.
        model = replace(with_stated(model, settings_of_config(config)), assumed=("classes",))
    return with_stated(model, _settings_of_buffers(checkpoint))


def _take_heads(source: Source) -> Heads:
    rpn, predictor = "proposal_generator.rpn_head", "roi_heads.box_predictor"
    background_last = source.take(f"{predictor}.cls_score")
    return Heads(
        rpn_convs=[source.take(name) for name in source.series(f"{rpn}.conv.conv{{}}")],
        rpn_scores=source.take(f"{rpn}.objectness_logits"),
        rpn_deltas=source.take(f"{rpn}.anchor_deltas"),
        convs=take_blocks(source, "roi_heads.box_head"),
        hidden=[source.take(name) for name in source.series("roi_heads.box_head.fc{}", 1)],
        scores={part: tensor.roll(1, 0) for part, tensor in background_last.items()},
        deltas=source.take(f"{predictor}.bbox_pred"),
    )


def _settings_of_buffers(checkpoint: Checkpoint) -> dict[str, Any]:
    """Older releases saved the anchors and the normalisation beside the weights."""
    tensors = checkpoint.tensors
    stated: dict[str, Any] = {
        f"pixels.{part}": tensors[f"pixel_{part}"].flatten().tolist()
        for part in ("mean", "std")
        if f"pixel_{part}" in tensors
    }
    if shapes := [
        sizes(tensors[name]).tolist() for name in sorted(tensors) if CELL_ANCHORS in name
    ]:
        ratios = list(dict.fromkeys(round(height / width, 4) for width, height in shapes[0]))
        stated["anchors.ratios"] = ratios
        stated["anchors.sizes"] = [
            [round((width * height) ** 0.5, 2) for width, height in level[:: len(ratios)]]
            for level in shapes
        ]
    return stated
