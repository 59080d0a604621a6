"""A spec and seeded weights for each family of networks, made with no download."""

import torch
from PIL import Image

from frcnn.model.detector import Detector
from frcnn.model.engines.pytorch import torch_engine
from frcnn.model.model import Model
from frcnn.model.networks.hints import Hint, has_hint, weighted_layers
from frcnn.model.networks.network import Network
from frcnn.model.spec import Category, Spec
from frcnn.model.training.classic import classic_spec
from frcnn.model.training.lite import lite_spec
from tests.support import COFFEE

CLASSES = [Category(id=id_, name=f"class_{id_}") for id_ in range(1, 5)]
SIZES = (32, 64, 128, 256, 512)
TORCHVISION = {
    "architecture": {"backbone": "resnet"},
    "resize": {"short_side": 800, "long_side": 1333, "method": "torchvision"},
    "anchors": {"sizes": [[size] for size in SIZES], "style": "torchvision"},
    "pooling": {"aligned": False},
    "classes": CLASSES,
}
V2_HEADS = {"rpn_convs": 2, "head_convs": [256] * 4, "head_widths": [1024]}
MOBILENET = {
    "architecture": {"backbone": "mobilenet-v3"},
    "anchors": {"sizes": [SIZES] * 3, "style": "torchvision"},
    "proposals": {"min_score": 0.05},
}
DETECTRON2 = {
    "architecture": {"backbone": "resnet", "resnet": {"stride_in_1x1": True}},
    "resize": {"short_side": 800, "long_side": 1333, "method": "pillow"},
    "anchors": {"sizes": [[size] for size in SIZES]},
    "pooling": {"samples": 0},
}
CAFFE = {
    "architecture": {"backbone": "vgg16", "channels": 512, "rpn_softmax": True},
    "resize": {"short_side": 600, "long_side": 1000, "method": "opencv", "pad_multiple": 1},
    "anchors": {"sizes": [[128, 256, 512]], "style": "caffe"},
    "proposals": {"pre_nms": 6000, "post_nms": 300, "min_image_size": 16},
    "pooling": {"method": "max"},
    "inclusive_boxes": True,
}
TUTORIAL = {
    "architecture": {
        "backbone": "torchvision",
        "body": {"name": "mobilenet_v3_small", "returned": ["12"]},
        "channels": 576,
        "head_widths": [256],
    },
    "anchors": {"sizes": [SIZES], "style": "torchvision"},
}
SPECS = {
    "one-map": Spec(**TORCHVISION | TUTORIAL),
    "resnet50-fpn": Spec(**TORCHVISION),
    "resnet50-fpn-v2": Spec(**TORCHVISION | {"architecture": {"backbone": "resnet", **V2_HEADS}}),
    "mobilenet-v3-fpn": Spec(**TORCHVISION | MOBILENET),
    "detectron2": Spec(**TORCHVISION | DETECTRON2),
    "caffe-vgg16": Spec(**TORCHVISION | CAFFE),
    "zf": classic_spec("zf", CLASSES),
    "resnet50-lite": lite_spec(CLASSES),
}


@torch.no_grad()
def seeded_model(family, short_side=None, proposals=None):
    """Each layer is scaled so that its output has a set spread on a photograph."""
    torch.manual_seed(0)
    spec = SPECS[family]
    if short_side:
        sides = {"short_side": short_side, "long_side": short_side * 5 // 3}
        spec = spec.model_copy(update={"resize": spec.resize.model_copy(update=sides)})
    if proposals:
        rules = spec.proposals.model_copy(update={"pre_nms": proposals, "post_nms": proposals})
        spec = spec.model_copy(update={"proposals": rules})
    network, scaled = Network(spec).eval().requires_grad_(False), set()

    def rescale(layer, _, output):
        if layer in scaled:
            return output
        scaled.add(layer)
        is_offsets = layer in (network.trunk.rpn.deltas, network.head.deltas)
        spread = 0.2 if is_offsets else 2 if has_hint(layer, Hint.PREDICTOR) else 1
        gain = spread / output.std()
        layer.weight.mul_(gain)
        layer.bias.mul_(gain)
        return output * gain

    for _, layer in weighted_layers(network):
        layer.register_forward_hook(rescale)
    model = Model(family, spec, network.state_dict())
    with Image.open(COFFEE) as photo:
        Detector(model, torch_engine(network)).detect(photo)
    return model
