"""Which layers int8 harms most. In some networks, a handful cause nearly all of its loss."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor, fx
from tqdm import tqdm

from frcnn.model.engines.openvino.quantize import add_fake_quantisation, ranges_under
from frcnn.model.engines.pytorch import torch_chain
from frcnn.model.imaging.transform import plan_resize, to_input
from frcnn.model.model import Model, Ranges
from frcnn.model.networks.network import Network, load_network
from frcnn.model.pipeline.chain import Chain
from frcnn.model.pipeline.proposals import Frames, Proposed

SHORT_SIDE, REGIONS = 320, 16
"""The network runs once for each layer, so it runs small."""


class _Probe(NamedTuple):
    """An input and its best proposals, for comparing predictions on the same regions."""

    pixels: Tensor
    frames: Frames
    proposed: Proposed

    def predictions(self, chain: Chain) -> list[Tensor]:
        fixed = replace(chain, propose=lambda *_: self.proposed, one_look=True)
        return fixed.run(self.frames, pixels=self.pixels).predictions()


@torch.no_grad()
def rank_layers(model: Model, images: Iterable[Image.Image]) -> list[str]:
    """List a calibrated model's int8 layers, the one that moves its predictions most first."""
    network = load_network(model)
    exact = torch_chain(network)
    probes = [_probe(exact, image) for image in images]
    expected = [values for probe in probes for values in probe.predictions(exact)]

    def harm(layer: str) -> float:
        own = {name: span for name, span in model.ranges.items() if _layer_of(name) == layer}
        chain = _quantised(network, own)
        found = (values for probe in probes for values in probe.predictions(chain))
        pairs = zip(found, expected, strict=True)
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


def _probe(chain: Chain, image: Image.Image) -> _Probe:
    resize = chain.spec.resize
    info = plan_resize(image.height, image.width, resize.at(min(SHORT_SIDE, resize.short_side)))
    pixels, frames = to_input(image, info, chain.spec), Frames.of([info])
    boxes, objectness, _ = chain.run(frames, pixels=pixels).proposed
    return _Probe(pixels, frames, Proposed(boxes[:, :REGIONS], objectness[:, :REGIONS]))


def _quantised(network: Network, ranges: Ranges) -> Chain:
    """Make a chain that rounds as a CPU without VNNI does, which is the worse case."""
    stages = {}
    for name in ("trunk", "head"):
        stages[name] = network.get_submodule(name)
        if own := ranges_under(name, ranges):
            stages[name] = traced = fx.symbolic_trace(copy.deepcopy(stages[name]))
            add_fake_quantisation(traced, own, saturates=True)
    return Chain(network.spec, network.trunk.strides, stages["trunk"], stages["head"])
