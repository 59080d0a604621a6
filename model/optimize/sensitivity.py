"""Which layers int8 harms most. In some networks, a handful cause nearly all of its loss."""

import copy
from collections.abc import Iterable
from dataclasses import replace

import torch
from PIL import Image
from torch import Tensor, fx
from tqdm import tqdm

from frcnn.model.engines.checks import Pattern, on_boxes
from frcnn.model.engines.openvino.quantize import add_fake_quantisation, ranges_under
from frcnn.model.engines.pytorch import torch_chain
from frcnn.model.imaging.transform import plan_resize, to_input
from frcnn.model.model import Model, Ranges
from frcnn.model.networks.network import Network, load_network
from frcnn.model.pipeline.chain import Chain
from frcnn.model.pipeline.proposals import Frames

SHORT_SIDE, REGIONS = 320, 16
"""The network runs once for each layer, so it runs small."""


@torch.no_grad()
def rank_layers(model: Model, images: Iterable[Image.Image]) -> list[str]:
    """List a calibrated model's int8 layers, the one that moves its predictions most first."""
    network = load_network(model)
    exact = torch_chain(network)
    probes = [_probe(exact, image) for image in images]

    def predictions(chain: Chain) -> list[Tensor]:
        chain = replace(chain, one_look=True)
        return [values for probe in probes for values in on_boxes(chain, *probe).predictions()]

    expected = predictions(exact)

    def harm(layer: str) -> float:
        own = {name: span for name, span in model.ranges.items() if _layer_of(name) == layer}
        pairs = zip(predictions(_quantised(network, own)), expected, strict=True)
        return sum(float((x - y).square().mean() / y.var()) for x, y in pairs if y.var() > 0)

    layers = sorted({_layer_of(name) for name in model.ranges})
    harms = {x: harm(x) for x in tqdm(layers, "Ranking layers", unit="layer", leave=False)}
    return sorted(layers, key=harms.__getitem__, reverse=True)


def leave_in_floats(model: Model, layers: Iterable[str]) -> Model:
    """Take some layers' ranges away. An engine quantises only the layers that have them."""
    spared = set(layers)
    kept = {name: span for name, span in model.ranges.items() if _layer_of(name) not in spared}
    return replace(model, ranges=kept)


def _layer_of(range_name: str) -> str:
    return range_name.removesuffix(":output")


def _probe(chain: Chain, image: Image.Image) -> tuple[Pattern, Tensor]:
    """Give a small input and its best proposals, so that every run judges the same regions."""
    resize = chain.spec.resize
    info = plan_resize(image.height, image.width, resize.at(min(SHORT_SIDE, resize.short_side)))
    pixels = to_input(image, info, chain.spec)
    proposed = chain.run(Frames.of([info]), pixels=pixels).proposed
    return Pattern(pixels, info), proposed.boxes[0, :REGIONS]


def _quantised(network: Network, ranges: Ranges) -> Chain:
    """Make a chain that rounds as a CPU without VNNI does, which is the worse case."""
    stages = {}
    for name in ("trunk", "head"):
        stages[name] = network.get_submodule(name)
        if own := ranges_under(name, ranges):
            stages[name] = traced = fx.symbolic_trace(copy.deepcopy(stages[name]))
            add_fake_quantisation(traced, own, saturates=True)
    return Chain(network.spec, network.trunk.strides, stages["trunk"], stages["head"])
