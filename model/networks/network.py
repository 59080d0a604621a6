"""A whole network, as the two dense stages that an engine runs."""

import torch
from torch import nn

from frcnn.model.errors import ModelError
from frcnn.model.model import Model
from frcnn.model.networks.box_head import BoxHead
from frcnn.model.networks.trunk import Trunk
from frcnn.model.spec import Spec


class Network(nn.Module):
    """The trunk reads the pixels, and the head reads the pooled regions."""

    def __init__(self, spec: Spec):
        super().__init__()
        self.spec = spec
        self.trunk = Trunk(spec)
        self.head = BoxHead(spec, self.trunk.context_channels)


def load_network(model: Model) -> Network:
    """Build a model's float32 network. It shares memory with the model's tensors."""
    with torch.device("meta"):
        network = Network(model.spec)
    needed = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
    found = {name: tuple(tensor.shape) for name, tensor in model.tensors.items()}
    for name in needed | found:
        if needed.get(name) != found.get(name):
            raise ModelError(
                f"the weights of {model.name} do not fit its spec: {name} is "
                f"{found.get(name, 'missing')} where the spec needs {needed.get(name, 'none')}"
            )
    network.load_state_dict({k: v.float() for k, v in model.tensors.items()}, assign=True)
    return network.eval().requires_grad_(False)
