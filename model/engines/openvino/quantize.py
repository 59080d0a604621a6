"""int8 by fake quantisation: the graph rounds in floats, and OpenVINO turns that into integers."""

from collections.abc import Iterable

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from frcnn.model.model import Ranges
from frcnn.model.networks.hints import Hint, has_hint, weighted_layers

MAX_WEIGHT = 127


def ranges_under(prefix: str, ranges: Ranges) -> Ranges:
    """Give the ranges of one submodule, under the names that it knows its layers by."""
    start = f"{prefix}."
    return {name.removeprefix(start): r for name, r in ranges.items() if name.startswith(start)}


def add_fake_quantisation(traced: fx.GraphModule, ranges: Ranges, saturates: bool) -> None:
    """Quantise the weights and the input of each layer in `ranges`, in place.

    `saturates` says whether the CPU adds pairs of products in 16 bits.
    """
    modules = dict(traced.named_modules())
    for node in list(traced.graph.nodes):
        if node.op != "call_module" or node.target not in ranges:
            continue
        module = modules[node.target]
        for _, layer in list(weighted_layers(module)):  # A wide layer is several slices.
            if not parametrize.is_parametrized(layer):
                quantiser = _QuantisedWeights(layer.weight.detach(), saturates)
                parametrize.register_parametrization(layer, "weight", quantiser)
        # Quantising before a max pool gives the same values, and the pool runs in integers too.
        after_pool = isinstance(modules.get(node.args[0].target), nn.MaxPool2d)
        reader = node.args[0] if after_pool else node
        _quantise_input(reader, *ranges[node.target], has_hint(module, Hint.SHARED_INPUT))
        if output_range := ranges.get(f"{node.target}:output"):
            _quantise(node, node.users, *output_range)
    traced.recompile()


class _QuantisedWeights(nn.Module):
    """Symmetric int8, with a scale for each output channel."""

    def __init__(self, weight: Tensor, saturates: bool):
        super().__init__()
        peaks = _pair_peaks(weight) if saturates else weight.abs().flatten(1).amax(1)
        self.scales = nn.Buffer(peaks.clamp(min=1e-12) / MAX_WEIGHT)
        self.zeros = nn.Buffer(torch.zeros(len(weight), dtype=torch.int32))

    def right_inverse(self, weight: Tensor) -> Tensor:
        """Round so that each kernel keeps its sum, by flipping the closest calls.

        Neighbouring inputs are alike, so errors that cancel within a kernel cancel in the output.
        """
        is_spatial = weight.dim() == 4 and weight.shape[2] > 1
        kernels = weight.flatten(2) if is_spatial else weight.flatten(1)[:, None]
        scales = self.scales[:, None, None]
        exact = kernels / scales
        error = exact - exact.round()
        owed = error.sum(2, keepdim=True).round()
        closeness_rank = (error * owed.sign()).argsort(2, descending=True).argsort(2)
        flips = (closeness_rank < owed.abs()) * owed.sign()
        return ((exact.round() + flips) * scales).view_as(weight)

    def forward(self, weight: Tensor) -> Tensor:
        return torch.fake_quantize_per_channel_affine(
            weight, self.scales, self.zeros, 0, -MAX_WEIGHT, MAX_WEIGHT
        )


def _pair_peaks(weight: Tensor) -> Tensor:
    """Give each output channel's largest sum of two weights whose products are added in 16 bits.

    Inputs reach 255, so a sum of up to 128 cannot saturate. At worst that leaves 7 bits a weight.
    The kernels pair each even input channel with the next, and a large weight seldom has a large
    neighbour of its own sign, so most channels keep nearly 8.
    """
    singles = weight.abs().flatten(1).amax(1)
    if weight.shape[1] % 4:  # Then a pair may span two taps of the kernel.
        return 2 * singles
    pairs = weight[:, 0::2] + weight[:, 1::2]
    return singles.maximum(pairs.abs().flatten(1).amax(1))


def _quantise_input(node: fx.Node, low: float, high: float, shared: bool) -> None:
    """Other readers of the same tensor stay in integers too, if they can bear it.

    What follows a ReLU can, and so can a pyramid's maps. A transformer's residual stream cannot.
    """
    (source,) = node.all_input_nodes
    for enlarged in [user for user in source.users if user.target is functional.interpolate]:
        _quantise(enlarged, enlarged.users, low, high)
    follows_relu = low >= 0
    _quantise(source, source.users if shared or follows_relu else [node], low, high)


def _quantise(source: fx.Node, readers: Iterable[fx.Node], low: float, high: float) -> None:
    readers, operation = list(readers), torch.fake_quantize_per_tensor_affine
    if source.target is operation:
        return
    least, most = (0, 255) if low >= 0 else (-128, 127)
    with source.graph.inserting_after(source):
        scale = max(high, -low, 1e-6) / most
        quantised = source.graph.call_function(operation, (source, scale, 0, least, most))
    for reader in readers:
        reader.replace_input_with(source, quantised)
