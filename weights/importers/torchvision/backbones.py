"""A torchvision model's backbone, as fields of our architecture and layers under our names."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

from frcnn.model.errors import ModelError, explain
from frcnn.model.networks.backbones.borrowed import folded_norms, trained_stages
from frcnn.model.networks.backbones.mobilenet import MobileNetV3
from frcnn.model.spec import Body, Change
from frcnn.weights.importers.layers import take_resnet
from frcnn.weights.importers.tensors import Layer, Source
from frcnn.weights.importers.torchvision import bodies
from frcnn.weights.importers.torchvision.recognition import Match, recognise
from frcnn.weights.readers.modules import Recorded

BODY = "architecture.body"
STOCK_RETURNED = {
    "resnet": ("layer1", "layer2", "layer3", "layer4"),
    "mobilenet-v3": ("13", "16"),
}
"""The backbones that we have networks of our own for, and the maps that those give."""


class Taken(NamedTuple):
    """A backbone that has been taken from a checkpoint."""

    fields: dict[str, Any]
    layers: dict[str, Layer]
    is_grey: bool


def take_backbone(
    source: Source, module: Recorded | None, stated: Mapping[str, Any], groups: int
) -> Taken:
    """Take the backbone. `stated` holds the fields of its `Body` that a spec file gives."""
    stock = _stock_kind(source)
    if stock and not module and not stated:
        return _take_stock(source, stock)
    match = recognise(source, stated.get("name"))
    is_grey = _widen_grey_input(source, match)
    if module:
        body = bodies.body_of_module(match, source, module, groups)
        body = body.model_copy(update={"changes": tuple(map(_for_three_channels, body.changes))})
    else:
        body = bodies.body_of_tensors(match, source, groups)
    try:
        body = Body.model_validate(body.model_dump() | dict(stated))
    except ValueError as error:
        raise ModelError(f"{BODY} is not valid: {explain(error)}") from error

    is_changed = body.changes or body.replace_stride_with_dilation or stated
    if stock and body.returned == STOCK_RETURNED[stock] and not is_changed:
        return _take_stock(source, stock)
    paths = match.paths | bodies.added_stages(match, source, module)
    layers = _take_stages(source, trained_stages(body, match.resnet, groups), body, paths)
    return Taken({"backbone": "torchvision", "body": body, "resnet": match.resnet}, layers, is_grey)


def _stock_kind(source: Source) -> str | None:
    """Tell whether the tensors are those of a model that torchvision ships."""
    laterals = [source.shape(name)[1] for name in source.series(bodies.LATERALS)]
    body = "backbone.body"
    if f"{body}.layer4.0.conv1" in source and f"{body}.bn1.running_mean" in source.tensors:
        has_stem = f"{body}.conv1" in source and source.shape(f"{body}.conv1")[1:] == (3, 7, 7)
        return "resnet" if has_stem and len(laterals) == 4 else None
    if f"{body}.0.1.running_mean" in source.tensors and laterals == [*MobileNetV3.channels]:
        return "mobilenet-v3" if source.shape(f"{body}.0.0") == (16, 3, 3, 3) else None
    return None


def _take_stock(source: Source, kind: str) -> Taken:
    if kind == "resnet":
        shape, layers = take_resnet(source, "backbone.body.", "trunk.backbone")
        return Taken({"backbone": kind, "resnet": shape}, layers, is_grey=False)
    with torch.device("meta"):
        modules = MobileNetV3().named_modules(prefix="trunk.backbone")
    ours = [name for name, module in modules if isinstance(module, nn.Conv2d)]
    theirs = [
        name.removesuffix(".weight")
        for name, tensor in source.tensors.items()
        if name.startswith("backbone.body.") and tensor.dim() == 4
    ]
    if len(ours) != len(theirs):
        raise ModelError("its backbone is not supported: it is not quite MobileNetV3-Large")
    # Our convolutions and torchvision's come in the same order.
    theirs.sort(key=lambda name: [int(number) for number in re.findall(r"\d+", name)])
    layers = {
        target: source.take(conv, f"{conv[:-1]}1" if conv.endswith(".0") else None)
        for target, conv in zip(ours, theirs, strict=True)
    }
    return Taken({"backbone": kind}, layers, is_grey=False)


def _widen_grey_input(source: Source, match: Match) -> bool:
    """Give a one-channel first layer zeros for two more, as engines always pass three."""
    name = f"{match.stem}.weight"
    channels = source.tensors[name].shape[1]
    if channels not in (1, 3):
        raise ModelError(f"its input has {channels} channels, and only 1 or 3 are supported")
    source.tensors[name] = functional.pad(source.tensors[name], (0, 0, 0, 0, 0, 3 - channels))
    return channels == 1


def _for_three_channels(change: Change) -> Change:
    is_grey = (change.model_extra or {}).get("in_channels") == 1
    return change.model_copy(update={"in_channels": 3}) if is_grey else change


def _take_stages(
    source: Source, stages: nn.Module, body: Body, paths: Mapping[str, str]
) -> dict[str, Layer]:
    def their_name(name: str) -> str:
        stage, dot, inner = name.partition(".")
        if stage not in paths:
            raise ModelError(f"the checkpoint has no weights for the stage {stage}")
        return paths[stage] + dot + inner

    # torchvision's MobileNet detectors replace the classifier's batch norms by default ones.
    has_own_norms = body.name.startswith("mobilenet") and (body.pyramid or "added_1" in paths)
    for name, layer in stages.named_modules():
        if isinstance(layer, nn.BatchNorm2d) and not has_own_norms:
            source.epsilons.setdefault(their_name(name), layer.eps)

    norms, layers = folded_norms(stages, body), {}
    for name, layer in stages.named_modules():
        target = f"trunk.backbone.stages.{name}"
        if isinstance(layer, nn.Conv2d | nn.Linear):
            norm = their_name(norms[name]) if name in norms else None
            if norm and norm not in source:
                raise ModelError(f"the tensor {norm}.weight is missing")
            layers[target] = source.take(their_name(name), norm)
        elif isinstance(layer, nn.BatchNorm2d):
            if name not in norms.values():
                gain, shift = source.take_batch_norm(their_name(name))
                layers[target] = {"weight": gain[:, None, None], "bias": shift[:, None, None]}
        elif parts := [part for part, _ in layer.named_parameters(recurse=False)]:
            layers[target] = {part: source.pop(f"{their_name(name)}.{part}") for part in parts}
    return layers
