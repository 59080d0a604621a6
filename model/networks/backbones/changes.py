"""The layers that a spec may put in place of a constructor's own."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import nn

from frcnn.model.errors import ModelError, explain
from frcnn.model.spec import Change

ACTIVATIONS = (
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Mish),
    *(nn.Hardswish, nn.Hardsigmoid, nn.Sigmoid, nn.Tanh),
)
LAYERS: dict[str, type[nn.Module]] = {
    layer.__name__: layer
    for layer in (nn.Identity, nn.Conv2d, nn.GroupNorm, nn.MaxPool2d, nn.AvgPool2d, *ACTIVATIONS)
}


def arguments_of(kind: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the attributes of a layer that its constructor takes, as `stride`."""
    parameters = inspect.signature(LAYERS[kind]).parameters
    return {name: attributes[name] for name in parameters if name in attributes}


def apply_change(stages: nn.Sequential, change: Change) -> None:
    """Replace one layer, or add it as the last stage. Arguments not given stay as they were."""
    old = dict(stages.named_modules()).get(change.layer)
    if old is None and ("." in change.layer or change.kind is None):
        raise ModelError(f"the backbone has no layer {change.layer}")
    kind = change.kind or type(old).__name__
    if kind not in LAYERS:
        raise ModelError(f"{change.layer} cannot be a {kind}; try one of {', '.join(LAYERS)}")
    arguments = arguments_of(kind, vars(old)) if type(old) is LAYERS[kind] else {}
    for name, value in (change.model_extra or {}).items():
        if name not in inspect.signature(LAYERS[kind]).parameters:
            raise ModelError(f"{change.layer} is a {kind}, which has no {name}")
        arguments[name] = tuple(value) if isinstance(value, list) else value
    try:
        layer = LAYERS[kind](**arguments)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{change.layer} cannot be built: {explain(error)}") from error
    parent, _, name = change.layer.rpartition(".")
    stages.get_submodule(parent).add_module(name, layer)
