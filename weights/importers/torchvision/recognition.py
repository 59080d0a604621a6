"""Telling from a backbone's tensors which of torchvision's classifiers it came from."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

import torch

from frcnn.model.errors import ModelError
from frcnn.model.networks.backbones.classifiers import (
    ANY_RESNET,
    classifier_names,
    classifier_stages,
)
from frcnn.model.networks.hints import weighted_layers
from frcnn.model.spec import ResNetShape
from frcnn.weights.importers.layers import resnet_shape
from frcnn.weights.importers.tensors import Source

Shapes = Mapping[str, torch.Size]


class Match(NamedTuple):
    """A classifier, and where a checkpoint keeps its stages."""

    name: str
    resnet: ResNetShape | None
    root: str
    """The path of the module that holds the stages."""
    paths: dict[str, str]
    """The checkpoint's path for each of the classifier's stages."""
    stem: str
    """The checkpoint's path for the first convolution."""


def recognise(source: Source, stated_name: str | None = None) -> Match:
    """Find the first classifier whose layers, up to some stage, are exactly the backbone's."""
    roots = dict(_roots(source))
    names = [stated_name] if stated_name else classifier_names()
    candidates: list[tuple[str, ResNetShape | None]] = [(n, None) for n in names if n != ANY_RESNET]
    if "backbone.body.layer4.0.conv1" in source and stated_name in (None, ANY_RESNET):
        candidates.append((ANY_RESNET, resnet_shape(source, "backbone.body.")))
    for name, resnet in candidates:
        stages = _shapes_by_stage(name, resnet)
        # `nn.Sequential(*children)` numbers the stages, where other containers keep their names.
        for keys in (list(stages), [str(place) for place in range(len(stages))]):
            for root, theirs in roots.items():
                if _fits(theirs, dict(zip(keys, stages.values(), strict=True))):
                    paths = {s: f"{root}.{key}" for s, key in zip(stages, keys, strict=True)}
                    first, shapes = next(iter(stages.items()))
                    stem = f"{paths[first]}.{next(iter(shapes))}".rstrip(".")
                    return Match(name, resnet, root, paths, stem)
    example = next((name for name in source.tensors if name.startswith("backbone.")), "none")
    raise ModelError(
        f"its backbone is not supported: its layers (such as {example}) are not those of "
        + (stated_name or "any of torchvision's convolutional classifiers")
    )


def _roots(source: Source) -> Iterator[tuple[str, Shapes]]:
    """Yield the backbone and each of its children, with the shapes of the weights in it."""
    shapes = {
        name.removesuffix(".weight"): tensor.shape
        for name, tensor in source.tensors.items()
        if name.startswith("backbone.") and name.endswith(".weight") and tensor.dim() > 1
    }
    children = dict.fromkeys(".".join(name.split(".")[:2]) for name in shapes)
    for root in ("backbone", *children):
        start = f"{root}."
        inside = {k.removeprefix(start): v for k, v in shapes.items() if k.startswith(start)}
        if len(inside) > 1:
            yield root, inside


@cache
def _shapes_by_stage(name: str, resnet: ResNetShape | None) -> dict[str, Shapes]:
    return {
        key: {path: layer.weight.shape for path, layer in weighted_layers(stage)}
        for key, stage in classifier_stages(name, resnet).named_children()
    }


def _fits(theirs: Shapes, stages: Mapping[str, Shapes]) -> bool:
    """People change the first layer's inputs and kernel, so only its outputs must be the same."""
    ours: dict[str, torch.Size] = {}
    for key, shapes in stages.items():
        if len(ours) < len(theirs):
            ours |= {f"{key}.{path}".rstrip("."): shape for path, shape in shapes.items()}
    if ours.keys() != theirs.keys():
        return False
    first, *rest = ours
    return ours[first][0] == theirs[first][0] and all(ours[name] == theirs[name] for name in rest)
