"""Start-up checks of a fast path against plain fp32 on the CPU, on small test patterns."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import box_iou

from frcnn.model.engines.base import Engine
from frcnn.model.engines.pytorch import torch_chain
from frcnn.model.errors import ModelError
from frcnn.model.imaging.transform import ImInfo, plan_resize, to_input
from frcnn.model.model import Model
from frcnn.model.networks.network import load_network
from frcnn.model.ops.devices import CPU
from frcnn.model.pipeline.chain import Chain, Regions, Trace
from frcnn.model.pipeline.proposals import Frames, Proposed
from frcnn.model.spec import Spec

MAX_DRIFT = 0.05
"""The relative error in any dense output above which a fast path is not chosen."""
LEADERS = 16
"""How many of an image's best regions are compared."""
MATCH_IOU, MIN_MATCHED = 0.6, 0.7
"""Rounding reorders near ties, so only most of the best proposals need a like one."""


class FailedCheckError(ModelError):
    """An engine gave wrong answers at start-up."""


class Pattern(NamedTuple):
    """A small test input."""

    pixels: Tensor
    info: ImInfo


def make_pattern(spec: Spec, left: float = -2) -> Pattern:
    """Draw the Mandelbrot set, from `left` on its real axis."""
    image = Image.effect_mandelbrot((256, 192), (left, -1.2, 1, 1.2), 30).convert("RGB")
    info = plan_resize(192, 256, spec.resize.at(192))
    return Pattern(to_input(image, info, spec), info)


def drift(engine: Engine, model: Model) -> float:
    """Measure the worst relative error among the outputs of an engine's two dense stages."""
    pattern = make_pattern(model.spec)
    boxes = torch.tensor([[0.0, 0, 256, 192], [40, 30, 160, 170], [150, 60, 200, 120]])
    ours = on_boxes(engine.chain, pattern, boxes.to(engine.device))
    exact = on_boxes(torch_chain(load_network(model)), pattern, boxes)
    return _worst_error(_dense_outputs(ours), _dense_outputs(exact))


def difference(regions: Regions, pattern: Pattern, exact: Chain) -> str | None:
    """Say how an answer for `pattern` differs from that of the `exact` chain, if it does."""
    expected = exact.run(Frames.of([pattern.info]), pixels=pattern.pixels)
    best = expected.proposed.boxes[0, :LEADERS]
    matched = (box_iou(best, regions.boxes) > MATCH_IOU).any(1)
    if matched.sum() < MIN_MATCHED * len(best):
        return "its proposals differ from fp32's"
    if not len(regions.boxes):
        return None
    # The likeliest regions have had any second look, as all of these few now have.
    rows = regions.logits.softmax(1)[:, 0].argsort()[:LEADERS]
    verdicts = on_boxes(exact, pattern, regions.boxes[rows]).verdicts
    error = _worst_error(
        [regions.logits[rows], regions.deltas[rows]], [verdicts["logits"], verdicts["deltas"]]
    )
    return None if error < MAX_DRIFT else f"its scores are {error:.0%} off fp32's"


def on_boxes(chain: Chain, pattern: Pattern, boxes: Tensor) -> Trace:
    """Run a chain with (R, 4) given boxes in place of its own proposals."""
    given = Proposed(boxes[None], boxes.new_ones(1, len(boxes)))
    chain = replace(chain, propose=lambda *_: given)
    return chain.run(Frames.of([pattern.info]), pixels=pattern.pixels)


def _dense_outputs(trace: Trace) -> list[Tensor]:
    maps = (*trace.maps.features, *trace.maps.context)
    return trace.predictions() + [values for values, _ in maps]


def _worst_error(outputs: Iterable[Tensor], expected: Iterable[Tensor]) -> float:
    pairs = zip(outputs, expected, strict=True)
    errors = [(x.to(CPU) - exact).norm() / exact.norm().clamp(min=1e-6) for x, exact in pairs]
    return torch.stack(errors).max().item()
