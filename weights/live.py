"""From a live torchvision module to a `Model` that has been shown to give the same answers."""

import copy

import torch
from torch import nn
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN

from frcnn.model.errors import ModelError, explain
from frcnn.model.model import Model
from frcnn.weights.checks import check_tensors
from frcnn.weights.importers.torchvision.agreement import require_agreement
from frcnn.weights.importers.torchvision.importer import import_torchvision
from frcnn.weights.readers.checkpoint import Checkpoint
from frcnn.weights.readers.modules import record


def import_module(module: nn.Module) -> Model:
    """Read the detector in a module, which is left as it was: its device, mode and precision."""
    detectors = {k: v for k, v in module.named_modules() if isinstance(v, GeneralizedRCNN)}
    if not detectors:
        raise ModelError("it holds no torchvision Faster R-CNN, and no other kind is supported")
    if len(detectors) > 1:
        raise ModelError(f"it holds several detectors; pass one of {', '.join(detectors)}")
    (detector,) = detectors.values()
    try:
        reference = copy.deepcopy(detector).cpu().float().eval()
    except (RuntimeError, TypeError) as error:
        raise ModelError(f"it cannot be copied: {explain(error)}") from error

    recorded = record(reference)
    with torch.autocast("cpu", enabled=False):
        checkpoint = Checkpoint(recorded.tensors(), None, recorded)
        model = import_torchvision(type(detector).__name__, checkpoint)
        check_tensors(model)
        require_agreement(reference, model)
    return model
