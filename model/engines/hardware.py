"""What this machine can do."""

import joblib
import torch

from frcnn.model.errors import ModelError


def cores() -> int:
    """The physical cores that this process may use, within its affinity and container quota."""
    return int(min(joblib.cpu_count(), torch.cpu.get_capabilities()["num_physical_cores"]))


def has_bf16(device: torch.device) -> bool:
    """Whether bfloat16 is native, not emulated."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return _cpu_has("avx512_bf16", "amx_bf16")


def has_amx() -> bool:
    """Whether the CPU multiplies bfloat16 in Intel's matrix units."""
    return _cpu_has("amx_bf16")


def has_fast_int8() -> bool:
    """Without VNNI, x86's int8 products can saturate; on Arm, int8 may be no faster."""
    return _cpu_has("avx512_vnni", "avx_vnni", "amx_int8")


def find_device(name: str) -> torch.device:
    """`cpu`, `cuda`, `cuda:N`, or `auto` for a GPU where there is one."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", "cuda", *gpus] if torch.cuda.is_available() else ["cpu"]
    if name == "auto":
        return torch.device("cuda" if "cuda" in available else "cpu")
    if name not in available:
        raise ModelError(f"there is no device {name!r} here; try {' or '.join(available)}")
    return torch.device(name)


def _cpu_has(*features: str) -> bool:
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(feature) for feature in features)
