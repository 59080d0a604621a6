"""Finding a device, and saying what to install when this torch cannot use the machine's GPU."""

import logging
import os
import warnings
from functools import cache
from pathlib import Path

import torch

from frcnn.model.errors import ModelError, explain
from frcnn.model.ops.devices import CPU

log = logging.getLogger(__name__)

OLD_CARDS_BUILD = "cu126"
"""The CUDA 12.6 build has kernels from sm_50 to sm_90, and runs on drivers from 525."""
NEW_CARDS_BUILD = "cu130"
"""The CUDA 13.0 build has kernels from sm_75, and needs a driver from 580."""
FIRST_NEW_CARD = 100
"""Blackwell, which the CUDA 12.6 build has no kernels for."""


@cache  # So that a warning is given once.
def find_device(name: str) -> torch.device:
    """Find `cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one that works."""
    if name == "cpu":
        return CPU
    gpus = [f"cuda:{index}" for index in range(_count_gpus())]
    available = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    if name == "auto" and not gpus:
        return CPU
    if name not in ("auto", *available):
        raise ModelError(f"there is no device {name!r} here; try {' or '.join(available)}")
    device = torch.device("cuda" if name == "auto" else name)
    obstacle = _obstacle(device)
    if obstacle is None:
        return device
    if name != "auto":
        raise ModelError(obstacle)
    log.warning("Using the CPU, and by default the CPU's model, as %s", obstacle)
    return CPU


def _count_gpus() -> int:
    """Count the GPUs that this process is given, whether or not torch can use them."""
    if torch.backends.cuda.is_built():
        with warnings.catch_warnings(action="ignore"):
            return torch.cuda.device_count()  # It asks NVML, which any driver answers.
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return 0 if hidden else len(list(Path("/dev").glob("nvidia[0-9]*")))


def _obstacle(device: torch.device) -> str | None:
    """Say, in one line, why this torch cannot run on a GPU that is there."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} has no CUDA. {_install(NEW_CARDS_BUILD)}"
    with warnings.catch_warnings(action="ignore"):  # torch's own advice takes many lines.
        try:
            card = torch.cuda.get_device_properties(device)
        except RuntimeError as error:
            return (
                f"torch {torch.__version__} cannot use the NVIDIA driver "
                f"({explain(error).partition('. ')[0]}). If it is older than 580, update it, or "
                f"take the build for older drivers. {_install(OLD_CARDS_BUILD)}"
            )
    capability = 10 * card.major + card.minor
    if torch.version.hip or any(_runs_on(code, capability) for code in torch.cuda.get_arch_list()):
        return None
    build = NEW_CARDS_BUILD if capability >= FIRST_NEW_CARD else OLD_CARDS_BUILD
    return (
        f"torch {torch.__version__} has no kernels for the {card.name} (sm_{capability}). "
        f"{_install(build)}"
    )


def _runs_on(code: str, capability: int) -> bool:
    """Machine code, `sm_86`, runs on later cards of its generation; PTX, `compute_86`, on all."""
    kind, _, number = code.partition("_")
    built_for = int(number.rstrip("af"))
    same_generation = built_for // 10 == capability // 10
    return built_for <= capability and (kind == "compute" or same_generation)


def _install(build: str) -> str:
    return (
        f"Install its {build} build: pip install --force-reinstall torch torchvision "
        f"--index-url https://download.pytorch.org/whl/{build}"
    )
