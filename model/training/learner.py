"""One lesson through the chain, with the steps that training puts into it, and its loss."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from frcnn.model.networks.maps import Maps, level_names
from frcnn.model.networks.network import Network
from frcnn.model.pipeline.chain import Chain
from frcnn.model.pipeline.pooling import pool_features
from frcnn.model.pipeline.proposals import Frames, Proposed, propose
from frcnn.model.spec import Spec
from frcnn.model.training.lessons import Lesson
from frcnn.model.training.losses import head_loss, rpn_loss
from frcnn.model.training.recipes import recipe_for
from frcnn.model.training.targets import sample_regions

MIN_PROPOSALS = 200
"""The regions to learn from are drawn from at least this many, however few the model serves."""


def above_frozen(network: Network, rpn: bool = True, **frozen: Tensor) -> Mapping[str, Tensor]:
    """Run the rest of the trunk on a frozen stage's outputs. Gives float32."""
    trunk = network.trunk
    if "pixels" in frozen:
        maps = trunk.backbone(frozen["pixels"])
    else:
        maps = [frozen[name] for name in level_names("backbone", len(trunk.backbone.strides))]
    return {name: output.float() for name, output in trunk.above_backbone(maps, rpn).items()}


def lesson_loss(network: Network, lesson: Lesson, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Give a lesson's loss and its proposals. A lesson that has its proposals skips the RPN."""
    spec, view = network.spec, lesson.view
    is_fresh = lesson.proposals is None
    sampler = _Sampler(lesson)
    chain = Chain(
        spec,
        network.trunk.strides if is_fresh else network.trunk.strides._replace(rpn=()),
        trunk=partial(above_frozen, network, is_fresh),
        propose=sampler,
        pool=pool_features,
        head=network.head.first_guess,
        one_look=True,
    )
    frames = Frames.of([view.info], view.boxes.device)
    trace = chain.run(frames, None, **{name: x.to(dtype) for name, x in lesson.maps.items()})
    loss = head_loss(network.head, trace, sampler.matches, view, spec, lesson.advice)
    if is_fresh:  # The RPN has one of a step's lessons, and the box head has them all.
        loss = loss + recipe_for(spec).lessons_per_step * rpn_loss(trace.maps, frames, view, spec)
    return loss, sampler.proposals


class _Sampler:
    """The proposal step of training. It picks the regions to learn from, positives first."""

    proposals: Tensor
    """All (R, 4) that the RPN proposed, once it has been called."""
    matches: Tensor
    """The true box of each positive region, once it has been called."""

    def __init__(self, lesson: Lesson):
        self._lesson = lesson

    @torch.no_grad()
    def __call__(self, maps: Maps, frames: Frames, spec: Spec) -> Proposed:
        known, view = self._lesson.proposals, self._lesson.view
        if known is None:
            count = max(spec.proposals.post_nms, MIN_PROPOSALS)
            rules = spec.proposals.model_copy(update={"post_nms": count})
            (known,) = propose(maps, frames, spec.model_copy(update={"proposals": rules})).boxes
        self.proposals = known
        regions, self.matches = sample_regions(self.proposals, view.boxes, view.crowds)
        return Proposed(regions[None], regions.new_ones(1, len(regions)))
