"""What a network tells engines and training about its layers, so that neither reads their names."""

from collections.abc import Iterator
from enum import Flag, auto

from torch import nn


class Hint(Flag):
    """A fact about a module, which also holds for every layer inside it."""

    NONE = 0
    FLOAT = auto()
    """It stays in floats, because int8 would cost it accuracy or time."""
    INTEGER_OUTPUT = auto()
    """Its output is quantised too, so that the sum which follows can run in integers."""
    SHARED_INPUT = auto()
    """The other readers of its input can bear to read the quantised copy."""
    PREDICTOR = auto()
    """It gives scores or offsets, rather than hidden features."""


def hinted[Module: nn.Module](module: Module, hint: Hint) -> Module:
    """Attach a hint to a module, and return the module."""
    for part in module.modules():
        vars(part)["hint"] = hint | vars(part).get("hint", Hint.NONE)
    return module


def has_hint(module: nn.Module, hint: Hint) -> bool:
    """Tell whether a module, or one that contains it, was given this hint."""
    return hint in vars(module).get("hint", Hint.NONE)


def weighted_layers(module: nn.Module) -> Iterator[tuple[str, nn.Conv2d | nn.Linear]]:
    """Yield the convolutions and dense layers of a module, with their names."""
    for name, layer in module.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            yield name, layer
