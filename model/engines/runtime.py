"""A user's wishes for where and how a model runs."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

Precision = Literal["fp32", "bf16", "fp16", "int8"]


@dataclass(frozen=True, kw_only=True, config={"extra": "forbid"})
class Runtime:
    """Where and how a model runs."""

    device: str = "auto"
    """cpu, cuda or cuda:N. auto takes a GPU where there is one."""
    engine: Literal["auto", "cuda", "openvino", "torch"] = "auto"
    """auto is openvino on a CPU and cuda on a GPU. torch is plain PyTorch."""
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto"
    """auto is the fastest that suits the model and the hardware. fp32 is the exact path."""
    threads: PositiveInt | None = None
    """For OpenVINO. Default: the cores that this process may use."""
    gpu_memory_gb: PositiveFloat | None = None
    """The GPU memory that a model may plan for. Default: nine tenths of what is free."""
