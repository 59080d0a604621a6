"""One set of weights in every form that a contender needs, and the command that serves each."""

import warnings
from dataclasses import replace
from pathlib import Path

import timm
import torch
from PIL import Image
from torchvision.models.detection import FasterRCNN
from torchvision.transforms.functional import to_tensor

from benchmarks.wrapped import wrapped
from frcnn.model.labels.standard import VOC
from frcnn.model.model import Model
from frcnn.model.networks.network import load_network
from frcnn.model.optimize.calibration import calibrate
from frcnn.model.spec import Anchors, Pooling, Proposals, Resize, Spec
from frcnn.weights.catalogue import BUILT_IN
from frcnn.weights.importers.layers import Heads, without_background
from frcnn.weights.importers.tensors import Source
from frcnn.weights.labels import default_classes
from frcnn.weights.loading import load_model
from frcnn.weights.modelfile import write_model
from tests.references.seeded import seed, tune
from tests.references.torchvision_models import collage

BACKBONES = {
    "resnet50-fpn": "resnet50.tv_in1k",
    "mobilenet-v3-fpn": "mobilenetv3_large_100.ra_in1k",
    "mobilenet-v2": "mobilenetv2_100.ra_in1k",
    "vgg16": "vgg16.tv_in1k",
}
PEERS = {
    "OpenVINO": "openvino",
    "ONNX Runtime": "onnxruntime",
    "torchvision": "eager",
    "LitServe": "litserve",
}


def contenders(name: str, folder: Path, photos: list[Path]) -> dict[str, list[object]]:
    """Calibration and tracing use `photos`. Files already in `folder` are used again."""
    checkpoint, plain, int8 = (folder / f"{name}{end}" for end in (".pth", ".plain", ".int8"))
    if not plain.exists():
        if name == BUILT_IN:
            ours = load_model(name)
            theirs = _lite_for_peers(ours)
            torch.save(theirs.state_dict(), checkpoint)
        else:
            theirs = _over_imagenet(name)
            torch.save(theirs.state_dict(), checkpoint)
            ours = _vgg16_for_us(theirs) if name == "vgg16" else load_model(checkpoint)
            write_model(calibrate(ours, photos), int8)
        export(theirs, photos[0], checkpoint.with_suffix(".onnx"))
        write_model(replace(ours, ranges={}), plain)
    serve = ["frcnn", "serve", "--device", "cpu", "--model"]
    return {
        "frcnn, calibrated": [*serve, name if name == BUILT_IN else int8],
        "frcnn, uncalibrated": [*serve, plain],
        **{peer: ["benchmarks.peers", how, name, checkpoint] for peer, how in PEERS.items()},
    }


def _over_imagenet(name: str) -> FasterRCNN:
    """Seeded heads on a trained backbone. A seeded one would magnify rounding errors."""
    model = seed(wrapped(name))
    body = getattr(model.backbone, "body", model.backbone)
    published = timm.create_model(BACKBONES[name], pretrained=True).state_dict().values()
    body.load_state_dict(dict(zip(body.state_dict(), published, strict=False)))  # In one order.
    tune(model, lambda: model([collage()]))
    return model


def export(model: FasterRCNN, photo: Path, path: Path) -> None:
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            model,
            ([to_tensor(Image.open(photo).convert("RGB"))],),
            path,
            input_names=["image"],
            dynamic_axes={"image": [1, 2]},
            dynamo=False,
        )


def _lite_for_peers(ours: Model) -> FasterRCNN:
    source, model = Source(load_network(ours).state_dict()), wrapped(BUILT_IN)
    source.rename(
        {
            "^head": "roi_heads.box_predictor.head",
            "^trunk.rpn": "rpn.head.rpn",
            "^trunk": "backbone",
        }
    )
    model.load_state_dict(source.tensors)
    return model


def _vgg16_for_us(theirs: FasterRCNN) -> Model:
    take = (source := Source(theirs.state_dict())).take
    heads = Heads(
        rpn_convs=[take("rpn.head.conv.0.0")],
        rpn_scores=take("rpn.head.cls_logits"),
        rpn_deltas=take("rpn.head.bbox_pred"),
        convs=[],
        hidden=[take("roi_heads.box_head.fc6"), take("roi_heads.box_head.fc7")],
        scores=take("roi_heads.box_predictor.cls_score"),
        deltas=without_background(take("roi_heads.box_predictor.bbox_pred")),
    )
    spec = Spec(
        architecture=heads.architecture(backbone="vgg16"),
        resize=Resize(short_side=600, long_side=1000, method="torchvision"),
        anchors=Anchors(sizes=[[128, 256, 512]], style="torchvision"),
        proposals=Proposals(pre_nms=6000, post_nms=300),
        pooling=Pooling(method="max"),
        classes=default_classes(20, 1, VOC),
    )
    source.rename({"^backbone": "trunk.backbone.layers"})
    return Model("vgg16", spec, source.tensors | Source({}).finish(heads.layers()))
