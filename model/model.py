"""A trained model: a spec with its weights."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from frcnn.model.errors import ModelError
from frcnn.model.networks.network import Network
from frcnn.model.quantize import Ranges
from frcnn.model.spec import Spec


@dataclass(frozen=True)
class Model:
    """What a loader returns and an engine is built from."""

    name: str
    spec: Spec
    tensors: Mapping[str, Tensor] = field(repr=False)
    ranges: Ranges = field(default_factory=dict, repr=False)
    """Empty unless the model has been calibrated for int8."""
    assumed: tuple[str, ...] = ()
    """The spec's fields that hold a family's default, because the file did not say."""

    def digest(self) -> str:
        """A hash of the tensors and their ranges."""
        digest = hashlib.sha256(repr(self.ranges).encode())
        for name, tensor in sorted(self.tensors.items()):
            digest.update(f"{name}{tensor.shape}{tensor.dtype}".encode())
            digest.update(tensor.contiguous().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def network(self) -> Network:
        """The float32 network. It shares memory with `tensors`."""
        with torch.device("meta"):
            network = Network(self.spec)
        needed = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
        found = {name: tuple(tensor.shape) for name, tensor in self.tensors.items()}
        for name in needed | found:
            if needed.get(name) != found.get(name):
                raise ModelError(
                    f"the weights of {self.name} do not fit its spec: {name} is "
                    f"{found.get(name, 'missing')} where the spec needs {needed.get(name, 'none')}"
                )
        network.load_state_dict({k: v.float() for k, v in self.tensors.items()}, assign=True)
        return network.eval().requires_grad_(False)
