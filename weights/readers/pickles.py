"""Reading pickles without running them.

A pickle is a program that names what to call. Here the only real things that it can call are
those that rebuild dictionaries and tensors. Any other name gives an `Inert`, which just keeps
what it is handed, so training objects beside the weights neither run nor stop the load.
"""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from frcnn.model.errors import ModelError

LEGACY_TORCH_MAGIC = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)[2:-1]


class Inert(dict[Any, Any]):
    """Stands in for any object. Its attributes and items become this dictionary's entries."""

    origin = ""
    """The full name that the pickle gave."""

    def __new__(cls, *args: Any, **_: Any) -> "Inert":
        self = super().__new__(cls)
        self.args, self.state = args, None
        return self

    def __init__(self, *_: Any, **__: Any):
        self.args: tuple[Any, ...]
        self.state: Any

    def __call__(self, *args: Any) -> "Inert":
        return Inert(*args)

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __setstate__(self, state: Any) -> None:
        self.state = state
        if isinstance(state, dict):
            self.update(state)

    def extend(self, _: Any) -> None:
        """A list's items are dropped."""


def as_tensor(value: object) -> Tensor | None:
    """The tensor that a value is or, for a pickled NumPy array, describes."""
    match value:
        case Tensor():
            return value
        case Inert(state=(_, tuple(shape), Inert(args=(str(dtype), *_)), bool(fortran), data)):
            order = "F" if fortran else "C"
        case Inert(args=(data, Inert(args=(str(dtype), *_)), tuple(shape), str(order))):
            pass  # Pickle protocol 5.
        case _:
            return None
    if np.dtype(dtype).kind not in "fiu":
        return None
    array = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype)
    return torch.from_numpy(array.reshape(shape, order="F" if order == "F" else "C").copy())


REAL: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),  # Bytes, in protocol 2.
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
    "torch._utils._rebuild_parameter": lambda data, *_: data,
    "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Each answer is a new object, since a pickle may also set attributes on what it names.
        if real := REAL.get(f"{module}.{name}"):
            return lambda *args: real(*args)
        return type("Inert", (Inert,), {"origin": f"{module}.{name}"})


def _load(file: IO[bytes], **_: Any) -> Any:
    return _Unpickler(file, encoding="latin1").load()


def read_pickle(path: Path) -> Any:
    """What a `torch.save` file, old or new, or a plain pickle holds."""
    with path.open("rb") as file:
        start = file.read(32)
        file.seek(0)
        if start.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                # `torch.load` would hand such an archive to the TorchScript interpreter.
                if any(name.lower().endswith("constants.pkl") for name in archive.namelist()):
                    raise ModelError("it is a TorchScript program; save the state_dict() instead")
                if damaged := archive.testzip():
                    raise ModelError(f"it is damaged: {damaged} fails its checksum")
        elif LEGACY_TORCH_MAGIC not in start:
            return _load(file)
        restricted = SimpleNamespace(__name__=__name__, Unpickler=_Unpickler, load=_load)
        return torch.load(file, "cpu", pickle_module=restricted, weights_only=False)
