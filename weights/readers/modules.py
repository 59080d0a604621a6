"""What a torch module records about itself. A live one and a pickled one record the same."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from frcnn.weights.readers.pickles import Inert

LIBRARIES = ("torch.", "torchvision.")


@dataclass(frozen=True)
class Recorded:
    """One module of a tree, as plain data."""

    origin: str
    """The full name of its class."""
    attributes: Mapping[str, Any]
    children: Mapping[str, "Recorded"]

    @property
    def kind(self) -> str:
        """The name of its class, which is given in full unless it is torch's or torchvision's."""
        return self.origin.rpartition(".")[2] if self.origin.startswith(LIBRARIES) else self.origin

    def at(self, path: str) -> "Recorded | None":
        """Find the submodule at a dotted path."""
        return dict(self.walk()).get(path)

    def walk(self, path: str = "") -> Iterator[tuple[str, "Recorded"]]:
        """Yield this module and all those inside it, with their paths."""
        yield path, self
        for name, child in self.children.items():
            yield from child.walk(f"{path}.{name}" if path else name)

    def tensors(self) -> dict[str, Tensor]:
        """Give its state dictionary."""
        return {
            f"{path}.{name}".lstrip("."): tensor
            for path, module in self.walk()
            for group in ("_parameters", "_buffers")
            for name, tensor in module.attributes[group].items()
            if isinstance(tensor, Tensor)
        }


def is_module(value: object) -> bool:
    """Tell whether a value is a module, live or pickled."""
    return isinstance(value, nn.Module) or (isinstance(value, Inert) and "_modules" in value)


def attributes_of(value: object) -> Mapping[str, Any]:
    """Give the attributes of an object, live or pickled."""
    return value if isinstance(value, Mapping) else getattr(value, "__dict__", {})


def record(module: object) -> Recorded:
    """Read a module's tree. What `torch.compile` wrapped is read as if it had not been."""
    attributes = attributes_of(module)
    children = {k: record(child) for k, child in attributes["_modules"].items() if is_module(child)}
    if "_orig_mod" in children:
        return children["_orig_mod"]
    origin = module.origin if isinstance(module, Inert) else _origin(type(module))
    return Recorded(origin, attributes, children)


def _origin(kind: type) -> str:
    """A user's subclass that keeps its parent's `forward` counts as that parent."""
    for ancestor in kind.__mro__:
        origin = f"{ancestor.__module__}.{ancestor.__qualname__}"
        if origin.startswith(LIBRARIES) or "forward" in vars(ancestor):
            break
    return origin
