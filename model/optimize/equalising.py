"""Evens out the channels of a backbone, because int8 has one scale for all of a map's channels.

A ReLU passes a positive factor through, so a channel can be divided by one where it is made and
multiplied by it where it is read. In floats, no answer changes (Nagel et al., 2019).
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import torch
from PIL import Image
from torch import Tensor, fx, nn

from frcnn.model.imaging.transform import plan_resize, to_input
from frcnn.model.model import Model
from frcnn.model.networks.hints import Hint, has_hint
from frcnn.model.networks.network import load_network

FLOOR = 0.02
"""No channel counts as smaller than this share of the largest. The images may not have woken it."""


@torch.no_grad()
def equalise(model: Model, images: Iterable[Image.Image]) -> Model:
    """Share each channel's excess range equally between its values and the weights that read it."""
    tensors = {name: x.to(torch.float32, copy=True) for name, x in model.tensors.items()}
    model = replace(model, tensors=tensors, ranges={})
    backbone = load_network(model).trunk.backbone  # It shares the tensors.
    readers_of = _rescalable_layers(backbone)
    if not readers_of:
        return model

    peaks = {maker: torch.zeros(maker.out_channels) for maker in readers_of}

    def watch(maker: nn.Conv2d, reader: nn.Module, inputs: tuple[Tensor]) -> None:
        peaks[maker] = peaks[maker].maximum(inputs[0].abs().amax((0, 2, 3)))

    for maker, readers in readers_of.items():
        readers[0].register_forward_pre_hook(partial(watch, maker))
    for image in images:
        info = plan_resize(image.height, image.width, model.spec.resize)
        pixels = to_input(image, info, model.spec)
        backbone(pixels.contiguous(memory_format=torch.channels_last))

    for maker, readers in readers_of.items():
        reliance = torch.stack([_reliance(reader) for reader in readers]).mean(0)
        factors = (_shares(peaks[maker]) / _shares(reliance)).sqrt()
        factors /= factors.median()
        for parameter in maker.parameters():
            parameter.transpose(0, -1).div_(factors)
        for reader in readers:
            reader.weight.mul_(factors[:, None, None])
    return model


def _rescalable_layers(backbone: nn.Module) -> dict[nn.Conv2d, list[nn.Conv2d]]:
    """Find each convolution that only int8 convolutions read, and list those readers."""
    layers = dict(backbone.named_modules())

    def layer_at(node: fx.Node) -> nn.Module | None:
        return layers[str(node.target)] if node.op == "call_module" else None

    def last_users(node: fx.Node) -> list[nn.Module | None]:
        """What reads a node's output, past any steps that a positive factor goes through."""
        found = []
        for user in node.users:
            passes = user.target == "relu" or isinstance(layer_at(user), nn.ReLU | nn.MaxPool2d)
            found += last_users(user) if passes else [layer_at(user)]
        return found

    readers_of = {}
    for node in fx.symbolic_trace(backbone).graph.nodes:
        if isinstance(maker := layer_at(node), nn.Conv2d):
            users = last_users(node)
            readers = [x for x in users if isinstance(x, nn.Conv2d) and x.groups == 1]
            if readers and readers == users and not has_hint(maker, Hint.FLOAT):
                readers_of[maker] = readers
    return readers_of


def _reliance(reader: nn.Conv2d) -> Tensor:
    """Give the size of the weights on each input channel, as int8 scales each output's."""
    largest = reader.weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12)
    return (reader.weight / largest).square().mean((0, 2, 3)).sqrt()


def _shares(sizes: Tensor) -> Tensor:
    return (sizes / sizes.max().clamp(min=1e-12)).clamp(min=FLOOR)
