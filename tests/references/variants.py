"""torchvision models as people really build them, small, with the spec that each one needs."""

from functools import partial

from torch import nn
from torchvision import models
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN, mobilenet_backbone
from torchvision.models.detection.faster_rcnn import (
    FastRCNNConvFCHead,
    FastRCNNPredictor,
    TwoMLPHead,
)
from torchvision.ops import MultiScaleRoIAlign

SIZES, RATIOS = (32, 64, 128, 256, 512), (0.5, 1.0, 2.0)
SMALL = {"min_size": 128, "max_size": 192, "rpn_post_nms_top_n_test": 200}
SMALL_SPEC = {"resize.short_side": 128, "resize.long_side": 192, "proposals.post_nms": 200}
WIDTH = 32
GROUP_NORM = partial(nn.GroupNorm, 8)
BODY = "architecture.body"


def detector(backbone, sizes, ratios=None, pooled=("0", "1", "2", "3"), head=None, **options):
    return FasterRCNN(
        backbone,
        rpn_anchor_generator=AnchorGenerator(sizes, ratios or (RATIOS,) * len(sizes)),
        box_roi_pool=options.pop("pool", None) or MultiScaleRoIAlign(list(pooled), 7, 2),
        box_head=head or TwoMLPHead(backbone.out_channels * 49, 64),
        box_predictor=FastRCNNPredictor(64, 4),
        **SMALL | options,
    )


def alone(stages, channels, **options):
    """The recipe of the second model in torchvision's fine-tuning tutorial."""
    stages.out_channels = channels
    return detector(stages, (SIZES,), **options)


def pyramid(stages, returned, norm=None, **options):
    """`returned` gives the channels of each stage that the pyramid reads."""
    names = {stage: str(level) for level, stage in enumerate(returned)}
    backbone = BackboneWithFPN(stages, names, list(returned.values()), WIDTH, norm_layer=norm)
    sizes = options.pop("sizes", [(size,) for size in SIZES[: len(returned) + 1]])
    return detector(backbone, sizes, **options)


def resnet(layers=(1, 2, 3, 4), change=None, build=models.resnet18, widening=1, **options):
    stages = build()
    if change:
        change(stages)
    return pyramid(stages, {f"layer{n}": widening * 32 * 2**n for n in layers}, **options)


def for_small_objects(stages):
    stages.maxpool = nn.Identity()
    stages.layer2[0].relu = nn.LeakyReLU(0.2)


def grey(stages):
    stages.conv1 = nn.Conv2d(1, 64, 7, 2, 3, bias=False)


def dilated():
    return models.ResNet(
        models.resnet.Bottleneck, [1, 1, 1, 2], replace_stride_with_dilation=[False, False, True]
    )


def with_group_norm():
    head = FastRCNNConvFCHead((WIDTH, 7, 7), [WIDTH], [64, 64], GROUP_NORM)
    build = partial(models.resnet18, norm_layer=GROUP_NORM)
    return resnet(build=build, norm=GROUP_NORM, head=head)


def features(name):
    return models.get_model(name).features


BY_LEVEL = [[0.5, 1], [1, 2], [0.3, 3], [1, 1.5], [0.7, 1]]
VARIANTS = {
    "tutorial": (lambda: alone(features("mobilenet_v2")[:18], 320), {}),
    "mobilenet-v3-small": (lambda: alone(features("mobilenet_v3_small"), 576), {}),
    "mobilenet-projected": (
        lambda: detector(
            mobilenet_backbone(backbone_name="mobilenet_v3_small", weights=None, fpn=False),
            (SIZES,),
        ),
        {},
    ),
    "vgg-cut": (
        lambda: alone(nn.Sequential(*models.vgg.make_layers(models.vgg.cfgs["A"])[:15]), 512),
        {f"{BODY}.returned": [14]},
    ),
    "efficientnet-fpn": (
        lambda: pyramid(features("efficientnet_b0"), {"3": 40, "5": 112, "8": 1280}),
        {},
    ),
    "convnext-fpn": (lambda: pyramid(features("convnext_tiny"), {"1": 96, "3": 192}), {}),
    "densenet-cut": (lambda: alone(features("densenet121")[:7], 512), {}),
    "resnet-cut": (lambda: alone(nn.Sequential(*[*models.resnet18().children()][:-3]), 256), {}),
    "three-layers": (lambda: resnet((2, 3, 4)), {}),
    "a-layer-skipped": (
        lambda: resnet((1, 3), pool=MultiScaleRoIAlign(["0", "1"], 7, 2, canonical_scale=100)),
        {"pooling.canonical_side": 100},
    ),
    "one-pooled-map-and-ratios-by-level": (
        lambda: resnet(pooled=["0"], ratios=BY_LEVEL),
        {"pooling.levels": [0], "anchors.ratios": BY_LEVEL},
    ),
    "small-objects": (
        lambda: resnet((1, 2), for_small_objects),
        {
            f"{BODY}.changes": [
                {"layer": "maxpool", "kind": "Identity"},
                {"layer": "layer2.0.relu", "kind": "LeakyReLU", "negative_slope": 0.2},
            ]
        },
    ),
    "dilated": (
        lambda: resnet(build=dilated, widening=4),
        {f"{BODY}.replace_stride_with_dilation": [False, False, True]},
    ),
    "group-norm": (with_group_norm, {"architecture.norm_groups": 8}),
    "grey": (
        lambda: resnet((1, 2), grey, image_mean=[0.4], image_std=[0.2]),
        {"pixels.mean": [102], "pixels.std": [51]},
    ),
}
