"""Attention that tells each cell of the top map where the rest of its object lies."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from frcnn.model.networks.hints import Hint, hinted
from frcnn.model.networks.lite.transformer import HEADS, WIDTH, attend, sine_positions

CELLS_PER_UNIT = 4
"""Brings the offsets within a large object to the scale of the other features."""


class Survey(nn.Module):
    """Each head reports what it finds in the encoder's map, and how far away it finds it.

    Convolutions reach only a few cells, and a large object spans twenty.
    """

    def __init__(self) -> None:
        super().__init__()
        projections = (hinted(nn.Linear(WIDTH, WIDTH), Hint.FLOAT) for _ in range(4))
        self.query, self.key, self.value, self.output = projections
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, asking: Tensor, encoded: Tensor) -> Tensor:
        """Both arguments are (B, 256, H, W) maps, and so is the answer."""
        askers, memory = (x.flatten(2).transpose(1, 2) for x in (asking, encoded))
        keys, places = memory + sine_positions(encoded), cell_places(encoded)
        query = self.query(keys + self.norm(askers))
        found = attend(query, self.key(keys), self.value(memory) + places)
        answer: Tensor = self.output(found - places)
        return answer.transpose(1, 2).reshape(asking.shape)

    @torch.no_grad()
    def start_silent(self) -> None:
        """Add nothing yet, and attend to the cells that look alike, as one object's do."""
        self.output.weight.zero_()
        self.norm.weight.fill_(0.2)
        self.query.weight.copy_(self.key.weight)


def cell_places(feature: Tensor) -> Tensor:
    """(1, H × W, 256): each head's first two channels hold a cell's row and column."""
    ones = torch.ones_like(feature[:1, 0])
    counts = torch.stack([ones.cumsum(1), ones.cumsum(2)], 3)
    centred = (counts - counts[:, -1:, -1:] / 2) / CELLS_PER_UNIT  # 16 bits hold these better.
    one_head = functional.pad(centred.reshape(1, -1, 2), (0, WIDTH // HEADS - 2))
    return one_head.repeat(1, 1, HEADS)
