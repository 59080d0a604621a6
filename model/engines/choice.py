"""Which engine and precision a model gets on this machine."""

import logging
from dataclasses import replace
from typing import Literal

import torch
from pydantic import PositiveInt
from pydantic.dataclasses import dataclass

from frcnn.model.engines.base import Engine, Precision
from frcnn.model.engines.checks import MAX_DRIFT, check_fused, drift
from frcnn.model.engines.cuda.fused import Fused
from frcnn.model.engines.hardware import cores, find_device, has_bf16, has_fast_int8
from frcnn.model.engines.pytorch import torch_engine
from frcnn.model.errors import ModelError
from frcnn.model.model import Model
from frcnn.model.networks.network import load_network
from frcnn.model.ops.devices import CPU

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, config={"extra": "forbid"})
class Runtime:
    """Where and how a model runs."""

    device: str = "auto"
    """cpu, cuda or cuda:N. auto takes a GPU where there is one."""
    engine: Literal["auto", "openvino", "torch"] = "auto"
    """auto is OpenVINO on a CPU and CUDA graphs on a GPU. torch is plain PyTorch."""
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto"
    """auto is the fastest that suits the model and the hardware. fp32 is the exact path."""
    threads: PositiveInt | None = None
    """For OpenVINO. Default: the cores that this process may use."""

    def target(self) -> torch.device:
        """The device that these settings mean on this machine."""
        if self.device == "auto" and self.engine == "openvino":
            return CPU
        return find_device(self.device)


def build_engine(model: Model, runtime: Runtime) -> Engine:
    """What was asked for, or a `ModelError`. Only `auto` ever falls back."""
    device = runtime.target()
    openvino = runtime.engine == "openvino" or (runtime.engine == "auto" and device == CPU)
    if openvino and device != CPU:
        raise ModelError("the OpenVINO engine runs on the CPU only")

    def build(precision: Precision) -> Engine:
        if openvino:  # Imported here, so that other engines do not pay for it.
            from frcnn.model.engines.openvino.engine import openvino_engine

            return openvino_engine(model, precision, runtime.threads or cores())
        return torch_engine(load_network(model), device, precision)

    offered = precisions(device, openvino, calibrated=bool(model.ranges))
    if runtime.precision not in ("auto", *offered):
        raise ModelError(
            f"{model.name} cannot run in {runtime.precision} here; try {' or '.join(offered)}. "
            "int8 needs OpenVINO, a CPU with VNNI, and a model from `frcnn optimize` or `train`"
        )
    engine = build(offered[0] if runtime.precision == "auto" else runtime.precision)
    if engine.precision not in ("bf16", "fp16"):
        return engine
    if runtime.precision == "auto" and not (error := drift(engine, model)) < MAX_DRIFT:
        log.warning("%s is %.0f%% off fp32 for this model: using fp32", offered[0], 100 * error)
        return build("fp32")
    return with_fused_pass(engine, model) if device != CPU and runtime.engine == "auto" else engine


def precisions(device: torch.device, openvino: bool, calibrated: bool) -> list[Precision]:
    """Those that can run, the default first."""
    bf16: list[Precision] = ["bf16"] if has_bf16(device) else []
    if device != CPU:
        return ["fp16", *bf16, "fp32"]
    if not openvino:
        return ["fp32", *bf16]
    return ["int8", *bf16, "fp32"] if calibrated and has_fast_int8() else [*bf16, "fp32"]


def with_fused_pass(engine: Engine, model: Model) -> Engine:
    """The engine on its fast path, or as it was if that fails its check."""
    try:
        fused = Fused(engine, model.spec)
        check_fused(fused, model, engine.device)
    except (ArithmeticError, RuntimeError) as error:
        log.warning("Using plain PyTorch, as the CUDA graph engine failed its check: %s", error)
        return engine
    return replace(engine, name="cuda-graphs", fused=fused)
