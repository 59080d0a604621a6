"""py-faster-rcnn's VGG16 and ZF networks."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from frcnn.model.errors import ModelError
from frcnn.model.labels.standard import COCO_80, VOC
from frcnn.model.model import Model
from frcnn.model.networks.backbones.classic import vgg16, zf
from frcnn.model.spec import Anchors, Pixels, Pooling, Postprocess, Proposals, Resize, Spec
from frcnn.weights.importers.layers import Heads, without_background
from frcnn.weights.importers.tensors import Source
from frcnn.weights.labels import default_classes
from frcnn.weights.overrides import UNKNOWABLE


def import_caffe(name: str, tensors: Mapping[str, Tensor]) -> Model:
    """The offsets need no scaling: py-faster-rcnn folds that into the weights that it saves."""
    source = Source(tensors)
    source.rename({"^rpn_conv/3x3": "rpn_conv1"})  # Its two training recipes differ in this name.
    is_vgg = "conv1_1" in source
    with torch.device("meta"):
        modules = (vgg16 if is_vgg else zf)().named_modules(prefix="trunk.backbone")
    ours = {name: module.weight.shape for name, module in modules if isinstance(module, nn.Conv2d)}
    theirs = sorted({name.split(".")[0] for name in source.tensors if name.startswith("conv")})
    if [source.shape(conv) for conv in theirs] != list(ours.values()):
        raise ModelError("its backbone is neither VGG16 nor ZF")
    layers = {target: source.take(conv) for target, conv in zip(ours, theirs, strict=True)}
    heads = Heads(
        rpn_convs=[source.take("rpn_conv1")],
        rpn_scores=source.take("rpn_cls_score"),
        rpn_deltas=source.take("rpn_bbox_pred"),
        convs=[],
        hidden=[source.take("fc6"), source.take("fc7")],
        scores=source.take("cls_score"),
        deltas=without_background(source.take("bbox_pred")),
    )
    sizes = (64, 128, 256, 512) if heads.anchors == 12 else (128, 256, 512)  # COCO's, or VOC's.
    spec = Spec(
        architecture=heads.architecture(backbone="vgg16" if is_vgg else "zf"),
        resize=Resize(short_side=600, long_side=1000, method="opencv", pad_multiple=1),
        pixels=Pixels(order="bgr", mean=(102.9801, 115.9465, 122.7717), std=(1, 1, 1)),
        anchors=Anchors(sizes=(sizes,), style="caffe"),
        proposals=Proposals(pre_nms=6000, post_nms=300, min_image_size=16),
        pooling=Pooling(method="max", size=heads.pooled_size),
        postprocess=Postprocess(delta_weights=(1, 1, 1, 1), iou_threshold=0.3),
        inclusive_boxes=True,
        classes=default_classes(heads.classes, 1, VOC, COCO_80),
    )
    return Model(
        name,
        spec,
        source.finish(layers | heads.layers()),
        assumed=(*UNKNOWABLE, "proposals.min_image_size"),
    )
