"""Trains the layers above a model's backbone to give a larger model's answers."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm, trange

from frcnn.model.imaging.transform import ImInfo, plan_resize, to_input
from frcnn.model.model import Model
from frcnn.model.networks.network import Network, load_network
from frcnn.model.ops.anchors import NEGATIVE, match_anchors
from frcnn.model.ops.boxes import encode
from frcnn.model.optimize.examples import Example, of_likeliest_class
from frcnn.model.pipeline.chain import Chain
from frcnn.model.pipeline.proposals import Frames, Proposed, every_anchor
from frcnn.model.spec import Spec

STEPS, WARM_UP_STEPS = 1600, 30
REGIONS = 64
"""How many of an example's regions a step draws."""
LEARNING_RATE = 0.01
"""As a share of each tensor's own size. Narrowing and folded norms leave those far apart."""
MIN_TENSOR_SIZE = 1e-3
ANCHOR_IOUS = (0.6, 0.3)
RPN_WEIGHT = 0.5


class _Seen(NamedTuple):
    """An example, and what the student's backbone gives for it."""

    example: Example
    info: ImInfo
    backbone_maps: list[Tensor]


def distil(student: Model, examples: Sequence[Example]) -> Model:
    """Train a model at its own input size. Any int8 ranges are dropped."""
    tensors = {name: x.to(torch.float32, copy=True) for name, x in student.tensors.items()}
    student = replace(student, tensors=tensors, ranges={})
    network = load_network(student).requires_grad_(True)  # It shares the tensors.
    network.trunk.backbone.requires_grad_(False)
    seen = [_see(network, x) for x in tqdm(examples, "Preparing", unit="image", leave=False)]

    groups = [
        {"params": [x], "lr": LEARNING_RATE * max(_size_of(x), MIN_TENSOR_SIZE)}
        for x in network.parameters()
        if x.requires_grad
    ]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / WARM_UP_STEPS, 1 - step / STEPS)
    )
    rng = random.Random(0)
    for _ in trange(STEPS, desc="Distilling", unit="step", leave=False):
        optimizer.zero_grad()
        torch.autograd.backward(_loss(network, rng.choice(seen), rng))
        optimizer.step()
        schedule.step()
    return student


def _size_of(parameter: Tensor) -> float:
    return parameter.detach().square().mean().sqrt().item()


def _see(network: Network, example: Example) -> _Seen:
    image = example.load()
    info = plan_resize(image.height, image.width, network.spec.resize)
    pixels = to_input(image, info, network.spec).contiguous(memory_format=torch.channels_last)
    maps = network.trunk.backbone(pixels)
    return _Seen(example, info, [x.bfloat16() for x in maps])  # Half the memory.


def _loss(network: Network, seen: _Seen, rng: random.Random) -> Tensor:
    (example, info, backbone_maps), spec = seen, network.spec
    rows = rng.sample(range(len(example.regions)), min(REGIONS, len(example.regions)))
    regions, scores = info.to_input(example.regions[rows]), example.scores[rows]
    chain = Chain(
        spec,
        network.trunk.strides,
        trunk=lambda: network.trunk.above_backbone([x.float() for x in backbone_maps]),
        head=network.head,
        propose=lambda *_: Proposed(regions[None], torch.ones(1, len(rows))),
        one_look=True,
    )
    trace = chain.run(frames := Frames.of([info]))

    wanted = encode(info.to_input(example.boxes[rows]), regions, spec.postprocess.delta_weights)
    distances = (of_likeliest_class(trace.verdicts["deltas"], scores) - wanted).abs().sum(1)
    box_loss = (distances * scores[:, 1:].amax(1)).mean()
    class_loss = functional.cross_entropy(trace.verdicts["logits"], scores)
    anchors, logits, deltas = every_anchor(trace.maps, frames, spec)
    rpn_loss = _rpn_loss(anchors, logits, deltas, info.to_input(example.objects), spec)
    return class_loss + box_loss + RPN_WEIGHT * rpn_loss


def _rpn_loss(
    anchors: Tensor, logits: Tensor, deltas: Tensor, objects: Tensor, spec: Spec
) -> Tensor:
    """The two models' anchors lie on different grids, so the RPN learns from whole objects."""
    matches = match_anchors(anchors, objects, *ANCHOR_IOUS)
    positive = matches >= 0
    wanted = encode(objects[matches[positive]], anchors[positive], spec.proposals.delta_weights)
    losses = (
        functional.softplus(logits[matches == NEGATIVE]),
        functional.softplus(-logits[positive]),
        (deltas[positive] - wanted).abs().sum(1),
    )
    return torch.stack([x.sum() / max(1, len(x)) for x in losses]).sum()
