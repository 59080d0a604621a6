"""A model with fewer channels above its backbone, fitted in closed form.

Each link's cells x are replaced by `encoder @ x`, from which `decoder` brings most of them back.
The two matrices fold into the layers on either side, so the result is an ordinary model.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from frcnn.model.model import Model
from frcnn.model.networks.network import load_network
from frcnn.model.optimize.importance import Importance
from frcnn.model.optimize.links import Link, channels_last, links_of, width_of
from frcnn.model.spec import Spec

RIDGE = 1e-6
"""Added to the usage's diagonal, as a share of its mean, so that dead channels do no harm."""


class _Code(NamedTuple):
    encoder: Tensor
    """(r, C)."""
    decoder: Tensor
    """(C, r)."""


@torch.no_grad()
def narrow(model: Model, importances: Sequence[Importance], channels: int) -> Model:
    """Give a model at most `channels` in each link. Any int8 ranges are dropped."""
    network = load_network(model)
    links = links_of(network)
    widths = [width_of(link) for link in links]
    for link, width, (usage, sensitivity) in zip(links, widths, importances, strict=True):
        if width > channels:
            usage = usage + (RIDGE * usage.diagonal().mean() + 1e-30) * torch.eye(width)
            fit = _projection if link.is_linear else _selection
            _fold(link, fit(usage, sensitivity, channels))
    changed = {module for link in links for module in (*link.makers, *link.readers)}
    tensors = dict(model.tensors)
    for name, module in network.named_modules():
        if module in changed:
            tensors |= module.state_dict(prefix=f"{name}.")
    return replace(model, spec=narrowed_spec(model.spec, channels), tensors=tensors, ranges={})


def narrowed_spec(spec: Spec, channels: int) -> Spec:
    """Give the spec of what `narrow` makes."""
    shape = spec.architecture
    narrower = {
        "channels": channels,
        "head_convs": tuple(min(x, channels) for x in shape.head_convs),
    }
    return spec.model_copy(update={"architecture": shape.model_copy(update=narrower)})


def _projection(usage: Tensor, sensitivity: Tensor, count: int) -> _Code:
    """Keep the directions whose loss would move the answers most."""
    variances, axes = torch.linalg.eigh(usage)
    root = axes * variances.sqrt() @ axes.T
    inverse_root = axes / variances.sqrt() @ axes.T
    _, directions = torch.linalg.eigh(root @ sensitivity @ root)
    # A random rotation gives the new channels like ranges, as int8 has one scale for them all.
    noise = torch.randn(count, count, generator=torch.Generator().manual_seed(0))
    kept = directions[:, -count:] @ torch.linalg.qr(noise).Q.double()
    return _Code(kept.T @ inverse_root, root @ kept)


def _selection(usage: Tensor, sensitivity: Tensor, count: int) -> _Code:
    """A ReLU acts on single channels, so drop those that the rest can stand in for, one by one.

    Each dropped channel is replaced by its least-squares estimate from those that are left.
    """
    identity = torch.eye(len(usage), dtype=usage.dtype)
    inverse, decoder = torch.linalg.inv(usage), identity.clone()
    kept = torch.ones(len(usage), dtype=torch.bool)
    for _ in range(len(usage) - count):
        costs = ((sensitivity @ decoder) * decoder).sum(0) / inverse.diagonal()
        cheapest = costs.where(kept, torch.inf).argmin()
        kept[cheapest] = False
        residual = inverse[cheapest] / inverse[cheapest, cheapest]
        decoder -= decoder[:, cheapest].outer(residual)
        inverse -= inverse[:, cheapest].outer(residual)
    return _Code(identity[kept], decoder[:, kept])


def _fold(link: Link, code: _Code) -> None:
    """Replace the parameters of a link's layers. The old tensors are left as they were."""
    encoder, decoder = code.encoder.float(), code.decoder.float()
    for maker in link.makers:
        for name, parameter in list(maker.named_parameters()):
            _replace(maker, name, torch.tensordot(encoder, parameter, 1))
    for reader in link.readers:
        weight = channels_last(reader.get_parameter("weight"), reader, len(decoder)) @ decoder
        is_convolution = isinstance(reader, nn.Conv2d)
        _replace(reader, "weight", weight.movedim(-1, 1) if is_convolution else weight.flatten(1))


def _replace(layer: nn.Module, name: str, values: Tensor) -> None:
    layer.register_parameter(name, nn.Parameter(values.contiguous(), requires_grad=False))
