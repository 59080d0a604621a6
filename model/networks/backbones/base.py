"""What a backbone declares, so that nothing else needs to know which one it is."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import nn

from frcnn.model.networks.pyramid import Pyramid
from frcnn.model.spec import Architecture


class Front(NamedTuple):
    """The first layers of a backbone, and the number of channels that they give."""

    layers: nn.Module
    channels: int


class Backbone(nn.Module):
    """Turns (B, 3, M, N) pixels into a list of (B, C, H, W) maps, finest first.

    The layers that must stay in floats carry `Hint.FLOAT`.
    """

    channels: Sequence[int]
    """The channels of each map."""
    strides: Sequence[int]
    """The input pixels that one cell of each map covers."""
    context_levels: Sequence[int] = ()
    """The maps whose mean inside a region also goes to the box head."""

    def make_pyramid(self, shape: Architecture) -> Pyramid | None:
        """Build the feature pyramid that reads the maps, if this backbone has one."""
        groups = shape.norm_groups if shape.pyramid_norm else None
        return Pyramid(self.channels, shape.channels, groups)

    def detach_front(self) -> Front | None:
        """Remove and return any first layers that need fp32 while the rest has 16 bits.

        The backbone then takes their output in place of the pixels.
        """
        return None
