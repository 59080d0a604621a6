"""Which directions in each link's channels are in use, and which of them the answers depend on."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn

from frcnn.model.imaging.transform import plan_resize, to_input
from frcnn.model.model import Model
from frcnn.model.networks.maps import Maps
from frcnn.model.networks.network import Network, load_network
from frcnn.model.optimize.links import Link, channels_last, links_of, width_of
from frcnn.model.pipeline.chain import Chain, Trace
from frcnn.model.pipeline.proposals import Frames, Proposed, propose
from frcnn.model.spec import Spec

SAMPLED_CELLS = 8192
"""The cells that stand for one map. They are drawn by the size of their gradient."""
MAX_REGIONS = 300
RPN_OFFSET_WEIGHT = 3
"""The RPN's offsets are small numbers beside its logits, and matter as much."""


class Importance(NamedTuple):
    """Two (C, C) moments of a link, over its cells x and the gradients g of the answers."""

    usage: Tensor
    """The sum of ‖g‖ x xᵀ. It is not centred, so that zero padding stays zero when projected."""
    sensitivity: Tensor
    """The sum of g gᵀ."""


def measure_importance(model: Model, images: Iterable[Image.Image]) -> list[Importance]:
    """Measure each of `links_of` the model's network on upright RGB images, with no labels."""
    network = load_network(model)
    links = links_of(network)
    for maker in links[0].makers:
        maker.requires_grad_(True)  # Gradients stop here, above the backbone.
    # For each link, and for each of the two stages, the two moments.
    sums = [torch.zeros(2, 2, width_of(x), width_of(x), dtype=torch.float64) for x in links]
    rng = torch.Generator().manual_seed(0)
    for image in images:
        trace, inputs = _run(network, links, image)
        for stage, answers in enumerate((_rpn_answers(trace), _head_answers(trace))):
            # Under random signs, the gradient of one sum has the moments of all their gradients.
            total = torch.stack([(x * _signs(x, rng)).sum() for x in answers]).sum()
            for link, moments in zip(sums, _moments(total, links, inputs, rng), strict=True):
                link[stage] += moments
    return [Importance(*_stages_combined(link)) for link in sums]


def _run(
    network: Network, links: Sequence[Link], image: Image.Image
) -> tuple[Trace, dict[nn.Module, list[Tensor]]]:
    """Run the chain with gradients. Also gives each reader's inputs, one for each of its calls."""
    inputs: dict[nn.Module, list[Tensor]] = defaultdict(list)

    def keep(reader: nn.Module, arguments: tuple[Tensor]) -> Tensor:
        own = arguments[0].view_as(arguments[0])  # So that its gradient is this reader's alone.
        inputs[reader].append(own)
        return own

    @torch.no_grad()
    def best_proposals(maps: Maps, frames: Frames, spec: Spec) -> Proposed:
        boxes, objectness, _ = propose(maps, frames, spec)
        return Proposed(boxes[:, :MAX_REGIONS], objectness[:, :MAX_REGIONS])

    hooks = [reader.register_forward_pre_hook(keep) for link in links for reader in link.readers]
    spec = network.spec
    info = plan_resize(image.height, image.width, spec.resize)
    chain = Chain(
        spec, network.trunk.strides, network.trunk, network.head, best_proposals, one_look=True
    )
    trace = chain.run(Frames.of([info]), pixels=to_input(image, info, spec))
    for hook in hooks:
        hook.remove()
    return trace, inputs


def _rpn_answers(trace: Trace) -> list[Tensor]:
    """Weight the RPN's outputs by their objectness, since only likely anchors are ever used."""
    answers = []
    for logits, deltas, _ in trace.maps.rpn:
        objectness = logits.detach().sigmoid()
        offsets = torch.unflatten(deltas, 3, (-1, 4))
        answers += [logits * objectness, RPN_OFFSET_WEIGHT * offsets * objectness[..., None]]
    return answers


def _head_answers(trace: Trace) -> list[Tensor]:
    """Weight logits by how far they move a score, and offsets by the score of their class."""
    logits, deltas = trace.verdicts["logits"], trace.verdicts["deltas"]
    scores = logits.detach().softmax(1)
    offsets = torch.unflatten(deltas, 1, (-1, 4))
    return [logits * (scores * (1 - scores)).sqrt(), offsets * scores[:, 1:, None]]


def _signs(like: Tensor, rng: torch.Generator) -> Tensor:
    return 2 * torch.randint(2, like.shape, generator=rng) - 1


def _moments(
    total: Tensor,
    links: Sequence[Link],
    inputs: Mapping[nn.Module, list[Tensor]],
    rng: torch.Generator,
) -> list[Tensor]:
    """Give each link's two moments, stacked, for the gradient of `total`."""
    tensors = [x for calls in inputs.values() for x in calls]
    found = torch.autograd.grad(total, tensors, retain_graph=True, allow_unused=True)
    gradients = dict(zip(tensors, found, strict=True))
    all_moments = []
    for link in links:
        channels = width_of(link)
        moments = torch.zeros(2, channels, channels)
        for reader in link.readers:
            for x in inputs.get(reader, []):
                if gradients[x] is not None:
                    cells = channels_last(x.detach(), reader, channels).reshape(-1, channels)
                    slopes = channels_last(gradients[x], reader, channels).reshape(-1, channels)
                    moments += _sampled_moments(cells, slopes, rng)
        all_moments.append(moments)
    return all_moments


def _sampled_moments(cells: Tensor, gradients: Tensor, rng: torch.Generator) -> Tensor | float:
    sizes = gradients.norm(dim=1)
    if not sizes.sum() > 0:
        return 0.0
    rows = sizes.multinomial(SAMPLED_CELLS, replacement=True, generator=rng)
    cells, gradients = cells[rows], gradients[rows]
    usage = cells.T @ cells
    sensitivity = gradients.T @ (gradients / sizes[rows, None])
    moments: Tensor = torch.stack([usage, sensitivity]) * sizes.sum() / SAMPLED_CELLS
    return moments


def _stages_combined(moments: Tensor) -> Tensor:
    """Scale each stage's moments to unit trace and add them, so that neither stage drowns out."""
    traces = moments.diagonal(dim1=2, dim2=3).sum(2)
    return (moments / traces.clamp(min=1e-30)[..., None, None]).sum(0)
