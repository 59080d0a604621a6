"""Calibrating a model for int8."""

from collections.abc import Iterable
from dataclasses import replace

from frcnn.model.detector import Detector
from frcnn.model.devices import CPU
from frcnn.model.engines.pytorch import torch_engine
from frcnn.model.images import ImageSource
from frcnn.model.model import Model
from frcnn.model.quantize import measuring_ranges


def calibrate(model: Model, images: Iterable[ImageSource]) -> Model:
    """Add the ranges that `images` produce. Layers that were trained in int8 keep theirs."""
    network = model.network()
    detector = Detector(model, torch_engine(network, CPU, "fp32"))
    with measuring_ranges(network) as ranges:
        for image in images:
            detector.detect(image)
    return replace(model, ranges={**ranges, **model.ranges})
