"""The trunk's outputs, by name. Every map is channels-last."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from torch import Tensor


class Strides(NamedTuple):
    """The input pixels that one cell covers, for each map of each kind."""

    rpn: Sequence[int]
    features: Sequence[int]
    context: Sequence[int] = ()


class RpnMap(NamedTuple):
    """What the RPN says of every anchor on one level."""

    objectness: Tensor
    """(B, H, W, A) logits, in float32."""
    deltas: Tensor
    """(B, H, W, 4A) offsets, in float32."""
    stride: int


class FeatureMap(NamedTuple):
    """A map that regions are pooled from."""

    values: Tensor
    """(B, H, W, C), in 32 or 16 bits."""
    stride: int


class Maps(NamedTuple):
    """All that the trunk gives for a batch. Each list starts with its finest map."""

    rpn: Sequence[RpnMap]
    features: Sequence[FeatureMap]
    context: Sequence[FeatureMap] = ()

    @classmethod
    def of(cls, outputs: Mapping[str, Tensor], strides: Strides) -> Self:
        """Collect the outputs that `level_names` has named."""

        def of_kind(kind: str, its_strides: Sequence[int]) -> list[Tensor]:
            return [outputs[name] for name in level_names(kind, len(its_strides))]

        objectness = [logits.float() for logits in of_kind("objectness", strides.rpn)]
        deltas = [offsets.float() for offsets in of_kind("deltas", strides.rpn)]
        features = of_kind("features", strides.features)
        context = of_kind("context", strides.context)
        return cls(
            rpn=list(map(RpnMap, objectness, deltas, strides.rpn)),
            features=list(map(FeatureMap, features, strides.features)),
            context=list(map(FeatureMap, context, strides.context)),
        )


def level_names(kind: str, count: int) -> list[str]:
    """Name the levels of one kind of map: `features_0`, `features_1`, and so on."""
    return [f"{kind}_{level}" for level in range(count)]


def by_level(kind: str, maps: Sequence[Tensor]) -> dict[str, Tensor]:
    """Put maps under their `level_names`."""
    return dict(zip(level_names(kind, len(maps)), maps, strict=True))
