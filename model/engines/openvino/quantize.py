"""int8: measure the range of each layer's input, and mark a network with those ranges."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from frcnn.model.model import Ranges

FLOAT_LAYERS = re.compile(
    r"(query|key|value|output|whiten\.3|head\..*(scores|deltas|condition))$"
    r"|backbone\.(lower|upper)\."
)
"""Attention and the final predictors cost little and lose most, so they stay in floats. So does
MobileNet: a trained one's channels differ too much in range to share a scale."""


@contextmanager
def measuring_ranges(module: nn.Module) -> Iterator[dict[str, tuple[float, float]]]:
    """Watch `module` run. On leaving, the dictionary holds each layer's usual extremes."""
    seen: dict[str, list[Tensor]] = defaultdict(list)

    def watch(name: str, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if output.numel():
            seen[name].append(torch.stack(inputs[0].aminmax()).float())
        if name.endswith("shortcut"):
            seen[f"{name}:output"].append(torch.stack(output.aminmax()).float())

    hooks = [
        layer.register_forward_hook(partial(watch, name))
        for name, layer in module.named_modules()
        if isinstance(layer, nn.Conv2d | nn.Linear) and not FLOAT_LAYERS.search(name)
    ]
    ranges: dict[str, tuple[float, float]] = {}
    try:
        yield ranges
    finally:
        for hook in hooks:
            hook.remove()
    for name, extremes in seen.items():
        lows, highs = torch.stack(extremes).T
        ranges[name] = (lows.quantile(0.15).item(), highs.quantile(0.85).item())


def ranges_under(prefix: str, ranges: Ranges) -> Ranges:
    """The ranges of one submodule, under the names that it knows its layers by."""
    start = f"{prefix}."
    return {name.removeprefix(start): r for name, r in ranges.items() if name.startswith(start)}


class _RoundedWeights(nn.Module):
    """Symmetric int8, with a scale for each output channel."""

    def __init__(self, layer: nn.Module):
        super().__init__()
        weight = layer.get_parameter("weight")
        self.scales = nn.Buffer(weight.detach().flatten(1).abs().amax(1).clamp(min=1e-12) / 127)
        self.zeros = nn.Buffer(torch.zeros(len(weight), dtype=torch.int32))

    def right_inverse(self, weight: Tensor) -> Tensor:
        """Round so that each kernel keeps its sum, by flipping the closest calls.

        Neighbouring inputs are alike, so errors that cancel within a kernel cancel in the output.
        """
        is_spatial = weight.dim() == 4 and weight.shape[2] > 1
        scales = self.scales[:, None, None]
        exact = (weight.flatten(2) if is_spatial else weight.flatten(1)[:, None]) / scales
        error = exact - exact.round()
        owed = error.sum(2, keepdim=True).round()
        rank = (error * owed.sign()).argsort(2, descending=True).argsort(2)
        return ((exact.round() + (rank < owed.abs()) * owed.sign()) * scales).view_as(weight)

    def forward(self, weight: Tensor) -> Tensor:
        return torch.fake_quantize_per_channel_affine(weight, self.scales, self.zeros, 0, -127, 127)


def add_rounding(traced: fx.GraphModule, ranges: Ranges) -> None:
    """Make a stage round to int8 before each layer in `ranges`.

    It still computes in floats; an engine reads the rounding as leave to use integers.
    """
    layers = dict(traced.named_modules())
    for node in list(traced.graph.nodes):
        if node.op != "call_module" or node.target not in ranges:
            continue
        for part in list(layers[node.target].modules()):
            if isinstance(part, nn.Conv2d | nn.Linear) and not parametrize.is_parametrized(part):
                parametrize.register_parametrization(part, "weight", _RoundedWeights(part))
        # Rounding before a max pool gives the same values, and the pool runs in integers too.
        after_pool = isinstance(layers.get(node.args[0].target), nn.MaxPool2d)
        _round_input(node.args[0] if after_pool else node, *ranges[node.target])
        if output_range := ranges.get(f"{node.target}:output"):
            _round(node, node.users, *output_range)
    traced.recompile()


def _round_input(node: fx.Node, low: float, high: float) -> None:
    """Where others read the same tensor, they stay in integers too if they can bear it.

    A transformer's residual stream cannot. What follows a ReLU can, and so can a pyramid's maps.
    """
    (source,) = node.all_input_nodes
    for enlarged in [user for user in source.users if user.target is functional.interpolate]:
        _round(enlarged, enlarged.users, low, high)
    shared = low >= 0 or str(node.target).startswith("rpn.")
    _round(source, source.users if shared else [node], low, high)


def _round(source: fx.Node, readers: Iterable[fx.Node], low: float, high: float) -> None:
    readers, operation = list(readers), torch.fake_quantize_per_tensor_affine
    if source.target is operation:
        return
    least, most = (0, 255) if low >= 0 else (-128, 127)
    with source.graph.inserting_after(source):
        scale = max(high, -low, 1e-6) / most
        rounded = source.graph.call_function(operation, (source, scale, 0, least, most))
    for reader in readers:
        reader.replace_input_with(source, rounded)
