"""torchvision's convolutional classifiers, as stacks of stages with no weights in them yet."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torchvision import models
from torchvision.models.resnet import BasicBlock, Bottleneck

from frcnn.model.errors import ModelError
from frcnn.model.spec import ResNetShape


class Family(NamedTuple):
    """The functions in `torchvision.models` whose names start alike."""

    prefix: str
    stages: str = "features"
    """The submodule whose children are the stages, or "" for the classifier itself."""
    bears_int8: bool = False
    """Only plain convolutions and ReLUs do. The others' channels differ too much in range."""


FAMILIES = (
    Family("mobilenet"),
    Family("resnet", "", bears_int8=True),
    Family("resnext", "", bears_int8=True),
    Family("wide_resnet", "", bears_int8=True),
    Family("vgg", bears_int8=True),
    Family("squeezenet", bears_int8=True),
    Family("convnext"),
    Family("efficientnet"),
    Family("densenet"),
    Family("shufflenet", ""),
    Family("mnasnet", "layers"),
    Family("regnet", ""),
)
ANY_RESNET = "resnet"
"""The name for a ResNet of any depth and width, which a `ResNetShape` then gives."""
CLASSIFYING_STAGES = ("avgpool", "fc")


def classifier_names() -> list[str]:
    """List the classifiers that can be a backbone."""
    known = models.list_models(models)
    return [name for family in FAMILIES for name in known if name.startswith(family.prefix)]


def family_of(name: str) -> Family:
    """Find a classifier's family."""
    if name != ANY_RESNET and name not in classifier_names():
        raise ModelError(f"{name} is not one of torchvision's classifiers that can be a backbone")
    return next(family for family in FAMILIES if name.startswith(family.prefix))


def classifier_stages(
    name: str, shape: ResNetShape | None = None, dilated: Sequence[bool] | None = None
) -> nn.Sequential:
    """Build a classifier's stages on the meta device, under torchvision's names for them."""
    family = family_of(name)
    options = {"replace_stride_with_dilation": list(dilated)} if dilated else {}
    with torch.device("cpu"), WithoutWeights():
        if name == ANY_RESNET:
            shape = shape or ResNetShape()
            classifier = models.ResNet(
                Bottleneck if shape.bottleneck else BasicBlock,
                list(shape.blocks),
                groups=shape.groups,
                width_per_group=shape.width // shape.groups,
                **options,
            )
        else:
            classifier = models.get_model(name, weights=None, **options)
    children = classifier.get_submodule(family.stages).named_children()
    stages = OrderedDict((key, stage) for key, stage in children if key not in CLASSIFYING_STAGES)
    return nn.Sequential(stages).eval()


class WithoutWeights(TorchFunctionMode):
    """Puts a constructor's parameters on the meta device, and skips their initialisation.

    `torch.device("meta")` is slower, and it fails for a constructor that computes its widths.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.empty:
            kwargs = kwargs | {"device": "meta"}
        target = args[0] if args else kwargs.get("tensor")
        is_in_place = func.__name__.endswith("_") and not func.__name__.endswith("__")
        if is_in_place and isinstance(target, Tensor) and target.is_meta:
            return target
        return func(*args, **kwargs)
