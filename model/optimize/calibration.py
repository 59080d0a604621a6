"""Calibrating a model for int8."""

from collections.abc import Iterable
from dataclasses import replace

from frcnn.model.detector import Detector
from frcnn.model.engines.openvino.quantize import measuring_ranges
from frcnn.model.engines.pytorch import torch_engine
from frcnn.model.imaging.sources import ImageSource
from frcnn.model.model import Model
from frcnn.model.networks.network import load_network
from frcnn.model.ops.devices import CPU


def calibrate(model: Model, images: Iterable[ImageSource]) -> Model:
    """Add the ranges that `images` produce. Layers that were trained in int8 keep theirs."""
    network = load_network(model)
    detector = Detector(model, torch_engine(network, CPU, "fp32"))
    with measuring_ranges(network) as ranges:
        for image in images:
            detector.detect(image)
    return replace(model, ranges={**ranges, **model.ranges})
