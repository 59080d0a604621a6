"""The places above the backbone where a network's channels can be made fewer."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from frcnn.model.networks.network import Network


class Link(NamedTuple):
    """Channels that some layers make and others read, with at most a ReLU in between."""

    makers: list[nn.Module]
    readers: list[nn.Module]
    is_linear: bool


def links_of(network: Network) -> list[Link]:
    """List the links of the pyramid, the RPN and the box head's convolutions.

    A network has none unless all of these are plain convolutions, with no norm to recompute.
    """
    pyramid, rpn, head = network.trunk.pyramid, network.trunk.rpn, network.head
    if pyramid is None:
        return []
    convolutions = [*pyramid.laterals, *pyramid.outputs, *rpn.convs, *head.convs]
    if any(type(layer) is not nn.Conv2d for layer in convolutions):
        return []
    head_layers = [*head.convs, head.hidden[0]]
    map_readers = [rpn.convs[0], head_layers[0], *([head.refiner.project] if head.refiner else [])]
    links = [
        Link(list(pyramid.laterals), list(pyramid.outputs), is_linear=True),
        Link(list(pyramid.outputs), map_readers, is_linear=True),
        Link([rpn.convs[-1]], [rpn.scores, rpn.deltas], is_linear=False),
    ]
    for layers in (list(rpn.convs), head_layers):
        links += [Link([maker], [reader], False) for maker, reader in pairwise(layers)]
    return links


def width_of(link: Link) -> int:
    """Count a link's channels."""
    return len(link.makers[0].get_parameter("weight"))


def channels_last(x: Tensor, reader: nn.Module, channels: int) -> Tensor:
    """View a reader's input, or its weight, with the link's channels on the last axis."""
    return (
        x.movedim(1, -1)
        if isinstance(reader, nn.Conv2d)
        else torch.unflatten(x, -1, (-1, channels))
    )
