"""Which engine and precision a model gets on this machine."""

import logging
from typing import Literal

import torch
from PIL import Image
from pydantic import PositiveInt
from pydantic.dataclasses import dataclass

from frcnn.model.engines.base import CPU, Engine, Precision
from frcnn.model.engines.hardware import cores, find_device, has_bf16, has_fast_int8
from frcnn.model.engines.openvino import openvino_engine
from frcnn.model.engines.pytorch import torch_engine
from frcnn.model.errors import ModelError
from frcnn.model.model import Model
from frcnn.model.networks.network import Maps
from frcnn.model.pooling import pool_regions
from frcnn.model.transform import plan_resize, to_input

log = logging.getLogger(__name__)

MAX_DRIFT = 0.05
"""The relative error in any dense output above which half precision is not chosen."""


@dataclass(frozen=True, kw_only=True, config={"extra": "forbid"})
class Runtime:
    """Where and how a model runs."""

    device: str = "auto"
    """cpu, cuda or cuda:N. auto takes a GPU where there is one."""
    engine: Literal["auto", "openvino", "torch"] = "auto"
    """auto is OpenVINO on a CPU and PyTorch on a GPU."""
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
        if openvino:
            return openvino_engine(model, precision, runtime.threads or cores())
        return torch_engine(model.network(), device, precision)

    offered = precisions(device, openvino, calibrated=bool(model.ranges))
    if runtime.precision != "auto":
        if runtime.precision not in offered:
            raise ModelError(
                f"{model.name} cannot run in {runtime.precision} here; try {' or '.join(offered)}. "
                "int8 needs OpenVINO, a CPU with VNNI, and a model from `frcnn optimize` or `train`"
            )
        return build(runtime.precision)
    engine = build(offered[0])
    if engine.precision in ("bf16", "fp16") and not (error := drift(engine, model)) < MAX_DRIFT:
        log.warning("%s is %.0f%% off fp32 for this model: using fp32", offered[0], 100 * error)
        return build("fp32")
    return engine


def precisions(device: torch.device, openvino: bool, calibrated: bool) -> list[Precision]:
    """Those that can run, the default first."""
    bf16: list[Precision] = ["bf16"] if has_bf16(device) else []
    if device != CPU:
        return ["fp16", *bf16, "fp32"]
    if not openvino:
        return ["fp32", *bf16]
    return ["int8", *bf16, "fp32"] if calibrated and has_fast_int8() else [*bf16, "fp32"]


@torch.no_grad()
def drift(engine: Engine, model: Model) -> float:
    """The worst relative error of an engine's outputs against plain fp32, on a small pattern."""
    spec, network = model.spec, model.network()
    pattern = Image.effect_mandelbrot((256, 192), (-2, -1.2, 1, 1.2), 30).convert("RGB")
    info = plan_resize(192, 256, spec.resize.model_copy(update={"short_side": 192}))
    pixels = to_input(pattern, info, spec)
    expected = network.trunk(pixels)
    maps = Maps.of(expected, spec.architecture)
    regions = torch.tensor([[0.0, 0, 256, 192], [40, 30, 160, 170], [150, 60, 200, 120]])
    pooled = pool_regions(maps.features, maps.context, regions, spec)
    pairs = zip(
        [*engine.trunk(pixels), *engine.head(*pooled)],
        [*expected, *network.head(*pooled)],
        strict=True,
    )
    errors = [(ours.cpu() - exact).norm() / exact.norm().clamp(min=1e-6) for ours, exact in pairs]
    return torch.stack(errors).max().item()
