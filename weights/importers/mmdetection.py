"""MMDetection's Faster R-CNN with a ResNet or ResNeXt and a feature pyramid."""

from dataclasses import replace
from pathlib import Path

from frcnn.model.errors import ModelError
from frcnn.model.labels.standard import COCO_80
from frcnn.model.model import Model
from frcnn.model.spec import Anchors, Pooling, Proposals, Resize, Spec
from frcnn.model.text import read_text
from frcnn.weights.importers.detectron2 import ASSUMED
from frcnn.weights.importers.layers import (
    Heads,
    drop_other_heads,
    take_blocks,
    take_pyramid,
    take_resnet,
)
from frcnn.weights.importers.mmdetection_config import settings_of_config
from frcnn.weights.importers.tensors import Source
from frcnn.weights.labels import default_classes
from frcnn.weights.overrides import with_stated
from frcnn.weights.readers.checkpoint import Checkpoint

HEAD = "roi_head.bbox_head"
TO_TORCHVISION_NAMES = {
    r"^neck\.lateral_convs": "backbone.fpn.inner_blocks",
    r"^neck\.fpn_convs": "backbone.fpn.layer_blocks",
    r"(\.\d+)\.conv\.": r"\1.0.",
    r"(\.\d+)\.bn\.": r"\1.1.",
}


def import_mmdetection(name: str, checkpoint: Checkpoint, config: Path | None) -> Model:
    """Without a config, in the checkpoint or given, the settings are those of the model zoo."""
    source = Source(checkpoint.tensors)
    source.rename(TO_TORCHVISION_NAMES)
    drop_other_heads(source)
    if "backbone.conv1" not in source or "backbone.layer4.0.conv1" not in source:
        raise ModelError("of MMDetection's backbones, only ResNet and ResNeXt are supported")
    shape, layers = take_resnet(source, "backbone.", "trunk.backbone")
    layers |= take_pyramid(source)
    background_last = source.take(f"{HEAD}.fc_cls")
    heads = Heads(
        rpn_convs=take_blocks(source, "rpn_head.rpn_conv") or [source.take("rpn_head.rpn_conv")],
        rpn_scores=source.take("rpn_head.rpn_cls"),
        rpn_deltas=source.take("rpn_head.rpn_reg"),
        convs=take_blocks(source, f"{HEAD}.shared_convs"),
        hidden=[source.take(layer) for layer in source.series(f"{HEAD}.shared_fcs.{{}}")],
        scores={part: tensor.roll(1, 0) for part, tensor in background_last.items()},
        deltas=source.take(f"{HEAD}.fc_reg"),
    )
    spec = Spec(
        architecture=heads.architecture(backbone="resnet", resnet=shape),
        resize=Resize(short_side=800, long_side=1333, method="mmcv"),
        anchors=Anchors(sizes=((32,), (64,), (128,), (256,), (512,)), style="mmdetection"),
        proposals=Proposals(min_input_size=1e-6),
        pooling=Pooling(size=heads.pooled_size, samples=0),
        classes=default_classes(heads.classes, 0, COCO_80),
    )
    model = Model(name, spec, source.finish(layers | heads.layers()), assumed=ASSUMED)
    carried = checkpoint.get("meta.cfg") or checkpoint.get("meta.config")
    if not (text := read_text(config) if config else carried):
        return model
    return replace(with_stated(model, settings_of_config(text)), assumed=("classes",))
