"""One description of what a device can do. Engines and training choose by it alone."""

import os
from dataclasses import dataclass

import joblib
import torch

from frcnn.model.ops.devices import CPU

VNNI = frozenset({"avx_vnni", "avx512_vnni"})
BF16 = frozenset({"avx512_bf16"})
AMX = frozenset({"amx_int8", "amx_bf16"})
HIDDEN_BY_CAP = {
    "SSE41": VNNI | BF16 | AMX | {"avx2"},
    "AVX": VNNI | BF16 | AMX | {"avx2"},
    "AVX2": VNNI | BF16 | AMX,
    "AVX2_VNNI": BF16 | AMX | {"avx512_vnni"},
    "AVX2_VNNI_2": BF16 | AMX | {"avx512_vnni"},
    "AVX512_CORE": VNNI | BF16 | AMX,
    "AVX512_CORE_VNNI": BF16 | AMX,
    "AVX512_CORE_BF16": AMX,
    "AVX512_CORE_FP16": AMX,
}
"""The features that OpenVINO's kernels may not use, for each value of `ONEDNN_MAX_CPU_ISA`."""


@dataclass(frozen=True)
class Hardware:
    """A device and the CPU cores beside it. The defaults describe a CPU with no fast path."""

    device: torch.device = CPU
    cores: int = 1
    int8: bool = False
    """Whether the CPU multiplies 8-bit integers in vectors. On Arm that is not known to pay."""
    vnni: bool = False
    """Whether those products add up in 32 bits. Without VNNI, pairs of them saturate at 16."""
    bf16: bool = False
    """Whether bfloat16 is native. Emulated, it is many times slower than fp32."""
    amx: bool = False
    """Whether the CPU multiplies bfloat16 in Intel's matrix units."""

    @property
    def is_gpu(self) -> bool:
        """Whether the device is an NVIDIA GPU."""
        return self.device.type == "cuda"


def describe(device: torch.device = CPU) -> Hardware:
    """Find out what a device of this machine can do."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return Hardware(device, cores(), bf16=bf16)
    features = cpu_features()
    return Hardware(
        cores=cores(),
        int8="avx2" in features,
        vnni=bool(features & VNNI),
        bf16=bool(features & {"avx512_bf16", "amx_bf16"}),
        amx="amx_bf16" in features,
    )


def cpu_features() -> set[str]:
    """Name the CPU's instruction sets, less any that the environment hides from the kernels."""
    features = {name for name, has in torch.cpu.get_capabilities().items() if has is True}
    return features - HIDDEN_BY_CAP.get(instruction_cap(), frozenset())


def instruction_cap() -> str:
    """Name the newest instruction set that the environment allows, or nothing if it allows all."""
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    return cap.upper()


def cores() -> int:
    """Count the physical cores that this process may use, within its affinity and its quota."""
    allowed = int(joblib.cpu_count())
    physical = torch.cpu.get_capabilities().get("num_physical_cores")
    return min(allowed, physical or allowed)
