"""Eager PyTorch: the fp32 reference, and the kernels of the GPU engine."""

import copy

import torch
from torch import Tensor, nn

from frcnn.model.engines.base import Engine, Precision, Stage
from frcnn.model.networks.network import Network
from frcnn.model.ops.devices import CPU

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def torch_engine(network: Network, device: torch.device, precision: Precision) -> Engine:
    """Run `network` as it is."""
    trunk, head = (torch_stage(part, device, precision) for part in (network.trunk, network.head))
    return Engine("torch", device, precision, trunk, head, network.spec)


def torch_stage(module: nn.Module, device: torch.device, precision: Precision) -> Stage:
    """Run one module, with autocast below fp32 so that norms and softmax keep their range."""
    if device != CPU:
        module = copy.deepcopy(module).to(device).to(memory_format=torch.channels_last)
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.to(DTYPES[precision])  # Once, where autocast would do it on every call.

    def run(*inputs: Tensor) -> list[Tensor]:
        half = torch.autocast(
            device.type, DTYPES[precision], enabled=precision != "fp32", cache_enabled=False
        )
        with torch.no_grad(), half:
            outputs = module(*(tensor.to(device) for tensor in inputs))
        return [output.float().contiguous() for output in outputs]

    return run
