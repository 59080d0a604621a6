"""A second look at each region, which places its four edges and corrects its score."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from frcnn.model.networks.hints import Hint, hinted
from frcnn.model.networks.layers import conv, dense_predictor
from frcnn.model.spec import Postprocess

GRID = 12
"""The side of the patch that is pooled around each region, from the finest map."""
MARGIN = 0.2
"""How far the patch reaches past each edge, as a share of the region's side."""
WIDTH = 48
CONFIDENCE_GAIN = 2
"""Scales a cell's own confidence, so that small outputs can already single out a few cells."""
DISTANCE_PENALTY = 20
"""Lowers a cell's say by its squared distance from the first guess, so training starts local."""
OFFSET_UNIT = 0.1
"""The share of the region's side that a vote of 1 moves an edge by: about one cell."""
MAX_SHRINK = 0.9
"""The most that a side may lose, which keeps its logarithm finite."""


class Refiner(nn.Module):
    """Every cell of the patch votes on each edge, and says how much its vote should count.

    The vote moves with the object, so it is learnt from far fewer examples than a dense layer's
    guess. An edge is measured from the region's own, as a share of the region's side.
    """

    def __init__(self, channels: int, hidden: int):
        super().__init__()
        # Quantising the whole patch would take longer than this layer does in floats.
        self.project = hinted(conv(channels, WIDTH, 1), Hint.FLOAT)
        self.places = nn.Parameter(0.1 * torch.randn(GRID, GRID, WIDTH))
        self.condition = hinted(nn.Linear(hidden, 2 * WIDTH), Hint.FLOAT)
        self.convs = nn.ModuleList(conv(WIDTH, WIDTH, 3) for _ in range(4))
        self.deltas = hinted(conv(WIDTH, 8, 1), Hint.PREDICTOR | Hint.FLOAT)
        self.summary = nn.Linear(9 * WIDTH, 128)
        self.scores = dense_predictor(128, 1)

    def forward(
        self, patch: Tensor, hidden: Tensor, logits: Tensor, deltas: Tensor
    ) -> dict[str, Tensor]:
        """Improve the `logits` and `deltas`, given the box head's and its last `hidden` layer."""
        gain, shift = self.condition(hidden)[:, :, None, None].chunk(2, 1)
        x = self.project(patch.permute(0, 3, 1, 2))
        # Written as x * (1 + gain), this makes OpenVINO pick a layout that is many times slower.
        x = (x + x * gain + shift + self.places.permute(2, 0, 1).to(x.dtype)).relu()
        for layer in self.convs:
            x = x + layer(x).relu()
        summary = self.summary(functional.avg_pool2d(x, GRID // 3).flatten(1)).relu()
        logits = torch.cat([logits[:, :1] + self.scores(summary), logits[:, 1:]], 1)
        votes = self.deltas(x).flatten(2).float()
        return {"logits": logits, "deltas": count_votes(votes, deltas.float())}


def count_votes(votes: Tensor, first_guess: Tensor) -> Tensor:
    """Turn (R, 8, cells) votes into (R, 4) deltas. A vote is four confidences and four offsets."""
    centres = (torch.arange(GRID, device=votes.device) + 0.5) / GRID * (1 + 2 * MARGIN) - MARGIN
    x = centres.repeat(GRID)
    y = centres[:, None].expand(GRID, GRID).flatten()
    cells = torch.stack([x, y, x - 1, y - 1])  # Each cell's place, measured from each edge.

    move, _, grow, _ = Postprocess().delta_weights
    shift = first_guess[:, :2] / move
    growth = first_guess[:, 2:] / (2 * grow)
    guessed_edges = torch.cat([shift - growth, shift + growth], 1)[:, :, None]

    confidences, offsets = votes[:, :4], votes[:, 4:]
    squared_distances = (cells - guessed_edges).square()
    weights = (CONFIDENCE_GAIN * confidences - DISTANCE_PENALTY * squared_distances).softmax(2)
    edges = (weights * (cells + OFFSET_UNIT * offsets)).sum(2)
    low, high = edges[:, :2], edges[:, 2:]
    log_growth = (high - low).clamp(min=-MAX_SHRINK).log1p()
    return torch.cat([move * (low + high) / 2, grow * log_growth], 1)


torch.fx.wrap("count_votes")
