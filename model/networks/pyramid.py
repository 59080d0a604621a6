"""Feature pyramids (Lin et al., 2017)."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from frcnn.model.networks.layers import conv, normed


class Pyramid(nn.Module):
    """Gives one map for each of the backbone's, finest first, then the top one subsampled."""

    def __init__(self, inputs: Sequence[int], channels: int, groups: int | None = None):
        super().__init__()
        self.laterals = nn.ModuleList(normed(conv(count, channels, 1), groups) for count in inputs)
        self.outputs = nn.ModuleList(normed(conv(channels, channels, 3), groups) for _ in inputs)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        merged = [lateral(x) for lateral, x in zip(self.laterals, maps, strict=True)]
        for level in reversed(range(len(merged) - 1)):
            # The size is not read from the lateral, so that an engine can fuse that with the sum.
            above = functional.interpolate(merged[level + 1], size=maps[level].shape[2:])
            merged[level] = merged[level] + above
        levels = [output(x) for output, x in zip(self.outputs, merged, strict=True)]
        return [*levels, functional.max_pool2d(levels[-1], 1, stride=2)]
