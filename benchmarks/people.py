"""Assembles the trained person detector that the benchmarks use, as a torchvision checkpoint."""

from pathlib import Path

import cyclopts
import torch
from safetensors.torch import load_file
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from frcnn.weights.catalogue import DETR

DETR_RESNET = "model.backbone.conv_encoder.model."


def main(heads: Path, out: Path) -> None:
    """Put `heads` on DETR's ResNet-50, which they were trained over, and pickle the model."""
    model = FasterRCNN(resnet_fpn_backbone(backbone_name="resnet50", weights=None), num_classes=3)
    body = {
        name.replace(DETR_RESNET, "backbone.body."): tensor
        for name, tensor in load_file(DETR.fetch()).items()
        if name.startswith(DETR_RESNET)
    }
    model.load_state_dict(body | load_file(heads))
    torch.save(model.eval(), out)


if __name__ == "__main__":
    cyclopts.run(main)
