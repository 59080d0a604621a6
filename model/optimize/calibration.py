"""Calibration for int8: measuring the range of each layer's input."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from frcnn.model.detector import Detector
from frcnn.model.engines.pytorch import torch_engine
from frcnn.model.model import Model
from frcnn.model.networks.hints import Hint, has_hint, weighted_layers
from frcnn.model.networks.network import load_network

CLIPPED_SHARE = 0.15
"""The share of the images whose extremes lie beyond the range, for finer steps in the rest."""


def calibrate(model: Model, images: Iterable[Path]) -> Model:
    """Give a model the ranges that `images` produce, in place of any that it had."""
    network = load_network(model)
    detector = Detector(model, torch_engine(network))
    with measuring_ranges(network) as ranges:
        for image in images:
            detector.detect(image)
    return replace(model, ranges=ranges)


@contextmanager
def measuring_ranges(module: nn.Module) -> Iterator[dict[str, tuple[float, float]]]:
    """Watch `module` run. On leaving, the dictionary holds each layer's usual extremes."""
    seen: dict[str, list[Tensor]] = defaultdict(list)

    def watch(name: str, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        seen[name].append(torch.stack(inputs[0].aminmax()).float())
        if has_hint(layer, Hint.INTEGER_OUTPUT):
            seen[f"{name}:output"].append(torch.stack(output.aminmax()).float())

    hooks = [
        layer.register_forward_hook(partial(watch, name))
        for name, layer in weighted_layers(module)
        if not has_hint(layer, Hint.FLOAT)
    ]
    ranges: dict[str, tuple[float, float]] = {}
    try:
        yield ranges
    finally:
        for hook in hooks:
            hook.remove()
    for name, extremes in seen.items():
        lows, highs = torch.stack(extremes).T
        ranges[name] = (
            lows.quantile(CLIPPED_SHARE).item(),
            highs.quantile(1 - CLIPPED_SHARE).item(),
        )
