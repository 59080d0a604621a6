"""A second look at each region, which places its four edges and corrects its score."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from frcnn.model.networks.layers import conv
from frcnn.model.spec import Postprocess

GRID = 12
"""The side of the patch that is pooled around each region, from the finest map."""
MARGIN = 0.2
"""How far the patch reaches past each edge, as a share of the region's side."""
WIDTH = 48


class Refiner(nn.Module):
    """Every cell of the patch votes on each edge, and says how much its vote should count.

    The vote moves with the object, so it is learnt from far fewer examples than a dense layer's
    guess. An edge is measured from the region's own, as a share of the region's side.
    """

    def __init__(self, channels: int, hidden: int):
        super().__init__()
        self.project = conv(channels, WIDTH, 1)
        self.places = nn.Parameter(0.1 * torch.randn(GRID, GRID, WIDTH))
        self.condition = nn.Linear(hidden, 2 * WIDTH)
        self.convs = nn.ModuleList(conv(WIDTH, WIDTH, 3) for _ in range(4))
        self.deltas = conv(WIDTH, 8, 1)
        self.summary = nn.Linear(9 * WIDTH, 128)
        self.scores = nn.Linear(128, 1)

    def forward(
        self, patch: Tensor, hidden: Tensor, logits: Tensor, deltas: Tensor
    ) -> list[Tensor]:
        """Better `logits` and `deltas`, given the box head's and its last `hidden` layer."""
        gain, shift = self.condition(hidden)[:, :, None, None].chunk(2, 1)
        x = self.project(patch.permute(0, 3, 1, 2))
        x = (x * (1 + gain) + shift + self.places.permute(2, 0, 1).to(x.dtype)).relu()
        for layer in self.convs:
            x = x + layer(x).relu()
        summary = self.summary(functional.avg_pool2d(x, GRID // 3).flatten(1)).relu()
        logits = torch.cat([logits[:, :1] + self.scores(summary), logits[:, 1:]], 1)
        return [logits, count_votes(self.deltas(x).flatten(2).float(), deltas)]


def count_votes(votes: Tensor, first_guess: Tensor) -> Tensor:
    """(R, 8, cells) weights and offsets to (R, 4) deltas. Cells near the guess count for more."""
    centres = (torch.arange(GRID, device=votes.device) + 0.5) / GRID * (1 + 2 * MARGIN) - MARGIN
    x, y = centres.repeat(GRID), centres[:, None].expand(GRID, GRID).flatten()
    cells = torch.stack([x, y, x - 1, y - 1])
    move, _, grow, _ = Postprocess().delta_weights
    shift, growth = first_guess[:, :2] / move, first_guess[:, 2:] / (2 * grow)
    guess = torch.cat([shift - growth, shift + growth], 1)[:, :, None]
    weights = (2 * votes[:, :4] - 20 * (cells - guess).square()).softmax(2)
    edges = (weights * (cells + 0.1 * votes[:, 4:])).sum(2)
    low, high = edges[:, :2], edges[:, 2:]
    return torch.cat([move * (low + high) / 2, grow * (high - low).clamp(min=-0.9).log1p()], 1)


torch.fx.wrap("count_votes")
