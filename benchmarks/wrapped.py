"""Each benchmarked network as torchvision's `FasterRCNN`, which is what the peers run."""

import torch
from safetensors import safe_open
from torch import nn
from torchvision import models, ops
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops.poolers import LevelMapper

BUILDERS = {
    "resnet50-fpn": models.detection.fasterrcnn_resnet50_fpn,
    "mobilenet-v3-fpn": models.detection.fasterrcnn_mobilenet_v3_large_fpn,
}


def wrapped(name: str) -> FasterRCNN:
    """With random weights."""
    if name in BUILDERS:
        return BUILDERS[name](weights=None, weights_backbone=None, num_classes=91).eval()
    return {"vgg16": vgg16, "mobilenet-v2": tutorial}.get(name, lite)().eval()


def tutorial() -> FasterRCNN:
    """The second model of torchvision's fine-tuning tutorial."""
    backbone = models.mobilenet_v2().features
    backbone.out_channels = 1280
    return FasterRCNN(
        backbone,
        num_classes=2,
        rpn_anchor_generator=AnchorGenerator(((32, 64, 128, 256, 512),), ((0.5, 1.0, 2.0),)),
        box_roi_pool=ops.MultiScaleRoIAlign(["0"], 7, 2),
    )


class MaxPooler(nn.Module):
    def forward(self, features, boxes, _):
        return ops.roi_pool(features["0"], boxes, 7, 1 / 16)


def vgg16() -> FasterRCNN:
    with torch.device("meta"):
        backbone = models.vgg16().features[:-1]
    backbone.to_empty(device="cpu").out_channels = 512
    model = FasterRCNN(
        backbone,
        min_size=600,
        max_size=1000,
        rpn_anchor_generator=AnchorGenerator(),
        rpn_pre_nms_top_n_test=6000,
        rpn_post_nms_top_n_test=300,
        box_head=TwoMLPHead(512 * 7 * 7, 4096),
        box_predictor=FastRCNNPredictor(4096, 21),
    )
    model.roi_heads.box_roi_pool = MaxPooler()
    return model


class LiteBackbone(nn.Module):
    """The pyramid's four maps, then the two context maps."""

    out_channels = 96

    def __init__(self, trunk):
        super().__init__()
        self.backbone, self.pyramid = trunk.backbone, trunk.pyramid

    def forward(self, pixels):
        maps = self.backbone(pixels)
        return {str(index): x for index, x in enumerate([*self.pyramid(maps), *maps[1:]])}


class LiteRpn(nn.Module):
    def __init__(self, rpn):
        super().__init__()
        self.rpn = rpn

    def forward(self, maps):
        return map(list, zip(*map(self.rpn, maps), strict=True))


class LiteAnchors(AnchorGenerator):
    def grid_anchors(self, grid_sizes, _):
        return super().grid_anchors(grid_sizes, [[torch.tensor(s)] * 2 for s in (8, 16, 32, 64)])


class LitePooler(nn.Module):
    """`MultiScaleRoIAlign` has no aligned mode."""

    def forward(self, features, boxes, _):
        def align(name, regions, stride, size=7, samples=2):
            return ops.roi_align(features[name], [regions], size, 1 / stride, samples, aligned=True)

        rows = [torch.where(LevelMapper(3, 5)(boxes) == level)[0] for level in range(3)]
        pooled = torch.cat([align(str(n), boxes[0][rows[n]], 8 << n) for n in range(3)])
        context = [align(str(4 + n), boxes[0], 16 << n, 1, 3).flatten(1) for n in range(2)]
        margins = 0.2 * (boxes[0][:, 2:] - boxes[0][:, :2])
        patches = align("0", boxes[0] + torch.cat([-margins, margins], 1), 8, 12, 1)
        pooled = pooled[torch.cat(rows).argsort()]
        return pooled.permute(0, 2, 3, 1), torch.cat(context, 1), patches.permute(0, 2, 3, 1)


class LitePredictor(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.head = head

    def forward(self, inputs):
        verdicts = self.head(*inputs)
        return verdicts["logits"], verdicts["deltas"].repeat(1, 81)


def lite() -> FasterRCNN:
    from frcnn.model.networks.network import Network
    from frcnn.model.ops.anchors import base_anchors
    from frcnn.weights.catalogue import BUILT_IN_FILE
    from frcnn.weights.modelfile import METADATA_KEY, Header

    with safe_open(BUILT_IN_FILE, "pt") as file:
        spec = Header.model_validate_json(file.metadata()[METADATA_KEY]).spec
    network, anchors = Network(spec), LiteAnchors(spec.anchors.sizes, [spec.anchors.ratios] * 4)
    anchors.cell_anchors = [base_anchors(spec.anchors, level, 8 << level) for level in range(4)]
    model = FasterRCNN(
        LiteBackbone(network.trunk),
        min_size=spec.resize.short_side,
        max_size=spec.resize.long_side,
        rpn_anchor_generator=anchors,
        rpn_head=LiteRpn(network.trunk.rpn),
        rpn_pre_nms_top_n_test=spec.proposals.pre_nms,
        rpn_post_nms_top_n_test=spec.proposals.post_nms,
        box_head=nn.Identity(),
        box_predictor=LitePredictor(network.head),
    )
    model.rpn.register_forward_pre_hook(lambda _, x: (x[0], dict(list(x[1].items())[:4])))
    model.roi_heads.box_roi_pool = LitePooler()
    return model
