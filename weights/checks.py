"""What must hold of a model before it is served."""

import torch

from frcnn.model.errors import ModelError
from frcnn.model.model import Model
from frcnn.model.networks.network import load_network
from frcnn.model.spec import Spec

BRIGHTEST = 255
LEAST_STD = 0.99
"""A std of 1 leaves pixels as they are. No model magnifies them further."""


def check_tensors(model: Model) -> None:
    """Raise unless the tensors fit the spec, and are all finite."""
    anchors, stated = len(model.tensors["trunk.rpn.deltas.bias"]) // 4, model.spec.anchors.per_cell
    if anchors != stated:
        raise ModelError(
            f"its RPN has {anchors} anchors in each cell, not {stated}; "
            "give anchors.sizes and anchors.ratios in a --spec file"
        )
    load_network(model)
    for name, tensor in model.tensors.items():
        if not tensor.sum(dtype=torch.float32).isfinite():
            raise ModelError(f"{name} holds NaN or infinity, as weights do after training diverges")


def check_pixel_scale(spec: Spec) -> None:
    """Raise for a mean or a std on another scale than 0–255, which would give no boxes."""
    mean, std = spec.pixels.mean, spec.pixels.std
    largest = max(map(abs, mean))
    # torchvision reads pixels from 0 to 1, so its "mean 0, std 1" is a std of 255 here.
    is_raw = largest == 0 and max(std) <= 1 and spec.resize.method == "torchvision"
    if 0 < largest <= 1 or min(std) < LEAST_STD or is_raw:
        advice = "multiply torchvision's image_mean and image_std by 255"
    elif largest > BRIGHTEST or max(std) > 4 * BRIGHTEST:
        advice = "state them on that scale in a --spec file"
    else:
        return
    raise ModelError(
        f"pixels.mean is {mean} and pixels.std is {std}, but both are on a 0–255 scale; {advice}"
    )
