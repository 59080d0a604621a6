"""A backbone made of the stages of one of torchvision's classifiers."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import StochasticDepth

from frcnn.model.errors import ModelError, explain
from frcnn.model.networks.backbones.base import Backbone
from frcnn.model.networks.backbones.changes import apply_change
from frcnn.model.networks.backbones.classifiers import classifier_stages, family_of
from frcnn.model.networks.hints import Hint, hinted
from frcnn.model.networks.layers import Affine
from frcnn.model.networks.pyramid import Pyramid
from frcnn.model.spec import Architecture, Body, ResNetShape

PROBE_SIDE = 512
"""Large enough that unpadded layers do not hide a stage's stride."""


class MapShape(NamedTuple):
    """What one stage gives."""

    channels: int
    stride: int


class Borrowed(Backbone):
    """Runs the stages in order, and gives the maps of those that the spec names."""

    def __init__(self, shape: Architecture):
        super().__init__()
        assert shape.body
        self.body = body = shape.body
        self.stages = trained_stages(body, shape.resnet, shape.norm_groups)
        _fold_batch_norms(self.stages, body)
        shapes = map_shapes(self.stages)
        self.channels = [shapes[name].channels for name in body.returned]
        self.strides = [shapes[name].stride for name in body.returned]

        _allocate(self.stages, torch.get_default_device())
        if torch.get_default_device().type != "meta":
            self.stages.apply(_initialise)
        has_new_kinds = body.group_norm or any(c.kind not in PLAIN_KINDS for c in body.changes)
        if has_new_kinds or not family_of(body.name).bears_int8:
            hinted(self, Hint.FLOAT)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        maps, x = [], pixels
        for name, stage in self.stages.named_children():
            x = stage(x)
            if name in self.body.returned:
                maps.append(x)
        return maps

    def make_pyramid(self, shape: Architecture) -> Pyramid | None:
        return super().make_pyramid(shape) if self.body.pyramid else None


PLAIN_KINDS = (None, "Identity", "Conv2d", "ReLU", "MaxPool2d")
"""The changes that leave a backbone fit for int8."""


def changed_stages(body: Body, resnet: ResNetShape | None, groups: int) -> nn.Sequential:
    """Build all the classifier's stages on the meta device, with the body's changes."""
    stages = classifier_stages(body.name, resnet, body.replace_stride_with_dilation)
    with torch.device("meta"):
        for name, layer in list(stages.named_modules()):
            if body.group_norm and isinstance(layer, nn.BatchNorm2d):
                stages.set_submodule(name, nn.GroupNorm(groups, layer.num_features))
        for change in body.changes:
            apply_change(stages, change)
    _allocate(stages, torch.device("meta"))
    return stages.eval()


def trained_stages(body: Body, resnet: ResNetShape | None, groups: int) -> nn.Sequential:
    """Build the stages as they were trained: cut after the last map, with their batch norms."""
    stages = changed_stages(body, resnet, groups)
    names = [name for name, _ in stages.named_children()]
    if list(body.returned) != [name for name in names if name in body.returned]:
        raise ModelError(f"architecture.body.returned takes, in order, some of {', '.join(names)}")
    if len(body.returned) > 1 and not body.pyramid:
        raise ModelError("a backbone that gives several maps needs a feature pyramid")
    cut: nn.Sequential = stages[: names.index(body.returned[-1]) + 1]  # type: ignore[assignment]
    return cut


def folded_norms(stages: nn.Module, body: Body) -> dict[str, str]:
    """Name, for each convolution that a batch norm follows, that batch norm."""
    norms = {}
    for path, parent in stages.named_modules():
        start = f"{path}." if path else ""
        for (name, layer), (next_name, next_layer) in pairwise(parent.named_children()):
            is_pair = isinstance(layer, nn.Conv2d) and isinstance(next_layer, nn.BatchNorm2d)
            if is_pair and start + name not in body.returned:
                norms[start + name] = start + next_name
    return norms


def map_shapes(stages: nn.Sequential) -> dict[str, MapShape]:
    """Measure what each of some stages on the meta device gives. Strides are powers of two."""
    shapes, x = {}, torch.empty(1, 3, PROBE_SIDE, PROBE_SIDE, device="meta")
    for name, stage in stages.named_children():
        try:
            with torch.no_grad():
                x = stage(x)
        except RuntimeError as error:
            raise ModelError(f"the backbone's stage {name} cannot run: {explain(error)}") from error
        height, width = (2 ** round(math.log2(PROBE_SIDE / side)) for side in x.shape[2:])
        if height != width:
            raise ModelError(f"the backbone's stage {name} has unequal strides on the two axes")
        shapes[name] = MapShape(x.shape[1], height)
    return shapes


def _fold_batch_norms(stages: nn.Sequential, body: Body) -> None:
    """Make the layers that hold what the importer has folded, and drop those for training alone."""
    folded = set(folded_norms(stages, body).values())
    with torch.device("meta"):
        for name, layer in list(stages.named_modules()):
            if name in folded or isinstance(layer, StochasticDepth | nn.Dropout):
                stages.set_submodule(name, nn.Identity())
            elif isinstance(layer, nn.BatchNorm2d):
                stages.set_submodule(name, Affine(layer.num_features))
            elif isinstance(layer, nn.Conv2d):
                layer.bias = nn.Parameter(torch.empty(layer.out_channels))


def _allocate(stages: nn.Module, device: torch.device) -> None:
    """Do what `to_empty` does, which fails on the fake tensors that tracing uses."""
    for layer in stages.modules():
        for name, parameter in list(layer.named_parameters(recurse=False)):
            setattr(layer, name, nn.Parameter(torch.empty(parameter.shape, device=device)))
        for name, buffer in list(layer.named_buffers(recurse=False)):
            setattr(layer, name, torch.empty(buffer.shape, dtype=buffer.dtype, device=device))


def _initialise(layer: nn.Module) -> None:
    if reset := getattr(layer, "reset_parameters", None):
        reset()
    else:
        for name, parameter in layer.named_parameters(recurse=False):
            nn.init.constant_(parameter, 0 if name == "bias" else 1)
