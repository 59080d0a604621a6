"""The parts of a network that several families store alike."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from frcnn.model.spec import Architecture, ResNetShape
from frcnn.weights.importers.tensors import Layer, Source

log = logging.getLogger(__name__)


def resnet_shape(source: Source, start: str) -> ResNetShape:
    """Measure a ResNet that has torchvision's layer names after `start`."""
    stages = [source.series(f"{start}layer{stage}.{{}}.conv1") for stage in range(1, 5)]
    width, group_width = source.shape(f"{start}layer1.0.conv2")[:2]
    return ResNetShape.model_validate(
        {
            "blocks": [len(blocks) for blocks in stages],
            "bottleneck": f"{start}layer1.0.conv3" in source,
            "width": width,
            "groups": width // group_width,
        }
    )


def take_resnet(source: Source, start: str, target: str) -> tuple[ResNetShape, dict[str, Layer]]:
    """A ResNet with torchvision's layer names after `start`, renamed to ours under `target`."""
    shape = resnet_shape(source, start)
    layers = {f"{target}.stem": source.take(f"{start}conv1", f"{start}bn1")}
    for stage, blocks in enumerate(shape.blocks):
        for block in range(blocks):
            theirs, ours = f"{start}layer{stage + 1}.{block}", f"{target}.stages.{stage}.{block}"
            for index, name in enumerate(source.series(f"{theirs}.conv{{}}", 1)):
                layers[f"{ours}.convs.{index}"] = source.take(name, f"{theirs}.bn{index + 1}")
            if (shortcut := f"{theirs}.downsample.0") in source:
                layers[f"{ours}.shortcut"] = source.take(shortcut, f"{theirs}.downsample.1")
    return shape, layers


def numbered(name: str, layers: Sequence[Layer]) -> dict[str, Layer]:
    """Layers under the names that a module list gives them."""
    return {f"{name}.{index}": layer for index, layer in enumerate(layers)}


def take_pyramid(source: Source, group_norm: bool = False) -> dict[str, Layer]:
    """A feature pyramid with torchvision's layer names."""
    layers: dict[str, Layer] = {}
    for ours, theirs in (("laterals", "inner_blocks"), ("outputs", "layer_blocks")):
        blocks = take_blocks(source, f"backbone.fpn.{theirs}", group_norm)
        layers |= numbered(f"trunk.pyramid.{ours}", blocks)
    return layers


def take_blocks(source: Source, name: str, group_norm: bool = False) -> list[Layer]:
    """torchvision's convolution blocks: `name.i.0`, each perhaps with a norm at `name.i.1`.

    `group_norm` allows a norm that has no running statistics, and takes it for a group norm.
    """
    blocks = []
    for conv in source.series(f"{name}.{{}}.0"):
        norm = f"{conv[:-1]}1"
        if group_norm and norm in source and f"{norm}.running_mean" not in source.tensors:
            pair = {"conv": source.take(conv), "norm": source.take(norm)}
            blocks.append({f"{k}.{part}": x for k in pair for part, x in pair[k].items()})
        else:
            blocks.append(source.take(conv, norm))
    return blocks


def has_group_norm(blocks: Iterable[Layer]) -> bool:
    """Tell whether `take_blocks` found group norms."""
    return any("norm.weight" in block for block in blocks)


def _width(block: Layer) -> int:
    """Each of a block's tensors has one row for each output channel."""
    return len(next(iter(block.values())))


@dataclass(frozen=True)
class Heads:
    """The layers above the backbone. Classes are in our order, and the background has no box."""

    rpn_convs: Sequence[Layer]
    rpn_scores: Layer
    rpn_deltas: Layer
    convs: Sequence[Layer]
    hidden: Sequence[Layer]
    scores: Layer
    deltas: Layer

    @property
    def classes(self) -> int:
        """K."""
        return len(self.scores["bias"]) - 1

    @property
    def anchors(self) -> int:
        """A."""
        return len(self.rpn_deltas["bias"]) // 4

    @property
    def pooled_size(self) -> int:
        """S."""
        channels = _width(self.convs[-1]) if self.convs else self.rpn_scores["weight"].shape[1]
        return math.isqrt(self.hidden[0]["weight"].shape[1] // channels)

    def architecture(self, **backbone: Any) -> Architecture:
        """The spec of these layers over a backbone."""
        return Architecture(
            channels=self.rpn_scores["weight"].shape[1],
            rpn_convs=len(self.rpn_convs),
            rpn_softmax=len(self.rpn_scores["bias"]) == 2 * self.anchors,
            head_convs=tuple(map(_width, self.convs)),
            head_norm=has_group_norm(self.convs),
            head_widths=tuple(len(layer["bias"]) for layer in self.hidden),
            class_agnostic=len(self.deltas["bias"]) == 4,
            **backbone,
        )

    def layers(self) -> dict[str, Layer]:
        """Under our names, with the first dense layer reordered to read regions channels-last."""
        first, *rest = self.hidden
        weight = (
            torch.unflatten(first["weight"], 1, (-1, self.pooled_size**2))
            .transpose(1, 2)
            .flatten(1)
        )
        return {
            **numbered("trunk.rpn.convs", self.rpn_convs),
            "trunk.rpn.scores": self.rpn_scores,
            "trunk.rpn.deltas": self.rpn_deltas,
            **numbered("head.convs", self.convs),
            **numbered("head.hidden", [first | {"weight": weight}, *rest]),
            "head.scores": self.scores,
            "head.deltas": self.deltas,
        }


def without_background(deltas: Layer) -> Layer:
    """Drop the four offsets that a background-first head predicts for the background."""
    return {part: tensor[4:] for part, tensor in deltas.items()}


def drop_other_heads(source: Source) -> None:
    """Leave out what a Mask or Keypoint R-CNN adds, and say so."""
    for kind in ("mask", "keypoint"):
        if source.drop(rf"roi_heads?\.{kind}_"):
            log.warning("The checkpoint's %s head is left out: only its boxes are served", kind)
