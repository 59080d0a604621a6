"""Eager PyTorch: the fp32 reference, and the kernels of the GPU engine."""

import copy
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from frcnn.model.engines.base import Engine, EngineKind
from frcnn.model.engines.hardware import Hardware
from frcnn.model.engines.runtime import Precision, Runtime
from frcnn.model.engines.tf32 import without_tf32
from frcnn.model.model import Model
from frcnn.model.networks.hints import weighted_layers
from frcnn.model.networks.network import Network, load_network
from frcnn.model.ops.devices import CPU
from frcnn.model.pipeline.chain import Chain, Stage

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def precisions(hardware: Hardware, calibrated: bool) -> list[Precision]:
    """On a CPU this engine is the exact reference, so its default there is fp32."""
    bf16: list[Precision] = ["bf16"] if hardware.bf16 else []
    return ["fp16", *bf16, "fp32"] if hardware.is_gpu else ["fp32", *bf16]


def build(model: Model, hardware: Hardware, precision: Precision, runtime: Runtime) -> Engine:
    """Run a model's network as it is."""
    return torch_engine(load_network(model), hardware.device, precision)


KIND = EngineKind("torch", precisions, build)


def torch_engine(
    network: Network, device: torch.device = CPU, precision: Precision = "fp32"
) -> Engine:
    """Make an engine of a network. On the CPU it shares the network's modules."""
    return Engine(KIND.name, device, precision, torch_chain(network, device, precision))


def torch_chain(
    network: Network, device: torch.device = CPU, precision: Precision = "fp32"
) -> Chain:
    """Make the chain of a network."""
    trunk = torch_stage(network.trunk, device, precision)
    head = torch_stage(network.head, device, precision)
    return Chain(network.spec, network.trunk.strides, trunk, head)


def torch_stage(module: nn.Module, device: torch.device, precision: Precision) -> Stage:
    """Run one module. Below fp32, autocast lets norms and softmax keep their range."""
    dtype = DTYPES[precision]
    if device != CPU:
        module = copy.deepcopy(module).to(device)
        module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        for _, layer in weighted_layers(module):
            layer.to(dtype)  # Once, where autocast would do it on every call.
    is_half = precision != "fp32"
    arithmetic = without_tf32 if device != CPU and not is_half else nullcontext

    def run(**inputs: Tensor) -> dict[str, Tensor]:
        autocast = torch.autocast(device.type, dtype, enabled=is_half, cache_enabled=False)
        with torch.no_grad(), autocast, arithmetic():
            outputs = module(**{name: x.to(device) for name, x in inputs.items()})
        return {name: output.contiguous() for name, output in outputs.items()}

    return run
