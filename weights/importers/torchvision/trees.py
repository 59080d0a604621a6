"""Comparing a user's module tree, layer by layer, with the one that we reproduce."""

from collections.abc import Iterator, Mapping
from typing import Any

from frcnn.model.errors import ModelError
from frcnn.model.networks.backbones.changes import LAYERS, arguments_of
from frcnn.model.spec import Change
from frcnn.weights.readers.modules import Recorded

SAME_KINDS = {
    **dict.fromkeys(["FrozenBatchNorm2d", "SyncBatchNorm"], "BatchNorm2d"),
    **dict.fromkeys(["Dropout", "Dropout2d", "StochasticDepth"], "Identity"),
    **dict.fromkeys(["ConvBNActivation", "ConvNormActivation"], "Sequential"),  # Old releases.
    "Conv2dNormActivation": "Sequential",
}
"""The classes that compute the same as another, once training is over."""
HARMLESS = {"training", "inplace", "momentum", "drop_rate", "memory_efficient", "out_channels"}
"""The attributes that do not change an answer, or that the tensors' shapes tell."""
HARMLESS_BY_KIND = {
    "BasicBlock": {"stride"},  # These two only note what their convolutions do.
    "Bottleneck": {"stride"},
    "BatchNorm2d": {"eps"},  # It is folded into the weights.
    "Identity": {"p", "mode"},
}


def kind_of(module: Recorded) -> str:
    """Name a module's class, or the class that it is the same as."""
    return SAME_KINDS.get(module.kind, module.kind)


def unsupported(path: str, module: Recorded) -> ModelError:
    """Make the error for a layer that we cannot reproduce."""
    return ModelError(f"its layer {path} is a {module.kind}, which is not supported there")


def differences(theirs: Recorded, ours: Recorded, path: str, our_path: str) -> Iterator[Change]:
    """Yield the changes that turn our module into theirs. Raise where no change can."""
    kind = kind_of(theirs)
    differing = _differing_attributes(theirs, ours)
    if kind != kind_of(ours) or differing:
        if kind != kind_of(ours) or kind in LAYERS:
            yield change_to(theirs, path, our_path)
            return
        name = differing[0]
        raise ModelError(f"{path}.{name} is {theirs.attributes[name]}, which is not supported")
    for name, child in theirs.children.items():
        if name in ours.children:
            yield from differences(child, ours.children[name], *_under(name, path, our_path))
        elif kind_of(child) != "Identity":
            raise unsupported(f"{path}.{name}", child)
    for name in ours.children:
        if name not in theirs.children:
            yield Change(layer=f"{our_path}.{name}", kind="Identity")
    shared = [name for name in ours.children if name in theirs.children]
    if kind == "Sequential" and shared != [n for n in theirs.children if n in ours.children]:
        raise ModelError(f"the layers of {path} are in an order that is not supported")


def change_to(theirs: Recorded, path: str, our_path: str) -> Change:
    """Describe one of their layers as a change to ours."""
    kind = kind_of(theirs)
    if kind not in LAYERS:
        raise unsupported(path, theirs)
    return Change(layer=our_path, kind=kind, **arguments_of(kind, theirs.attributes))


def require_same(theirs: Recorded, ours: Recorded, path: str) -> None:
    """Raise unless their module computes what ours does."""
    for change in differences(theirs, ours, path, path):
        layer = theirs.at(change.layer.removeprefix(path).lstrip("."))
        if layer is None:
            raise ModelError(f"it lacks the layer {change.layer}, which is not supported")
        shown = ", ".join(f"{name}={value}" for name, value in (change.model_extra or {}).items())
        raise ModelError(
            f"its layer {change.layer} is a {layer.kind}({shown}), which is not supported there"
        )


def _under(name: str, *paths: str) -> list[str]:
    return [f"{path}.{name}" for path in paths]


def _differing_attributes(theirs: Recorded, ours: Recorded) -> list[str]:
    """An attribute that theirs lacks is one that its release did not have yet."""
    harmless = HARMLESS | HARMLESS_BY_KIND.get(kind_of(ours), set())
    settings: Mapping[str, Any] = {
        name: value
        for name, value in ours.attributes.items()
        if not name.startswith("_") and name not in harmless and not callable(value)
    }
    return [name for name, value in settings.items() if theirs.attributes.get(name, value) != value]
