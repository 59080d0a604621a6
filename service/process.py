"""Process-wide settings. They are made by our own programs, never on import."""

import ctypes
import platform
import warnings

import torch
from PIL import Image

from frcnn.model.engines.base import Engine
from frcnn.model.engines.hardware import cores
from frcnn.service.settings import Settings

M_TOP_PAD, M_MMAP_THRESHOLD = -2, -3
"""From glibc's malloc.h."""


def prepare_process() -> None:
    """For a process whose only job is to run frcnn."""
    Image.MAX_IMAGE_PIXELS = None  # Our own limit, which a flag can raise, takes its place.
    warnings.filterwarnings("ignore", module="PIL")
    torch.set_num_threads(min(torch.get_num_threads(), cores()))  # torch does not see quotas.
    torch.backends.cudnn.allow_tf32 = False  # Or fp32 on a GPU would have 10 bits, not 23.


def prepare_to_serve(engine: Engine, settings: Settings) -> None:
    """Where torch runs no dense stage, its threads and page faults are what is left to save."""
    if engine.name != "openvino":
        return
    if (threads := torch.get_num_threads()) > 2:
        torch.set_num_threads(max(2, threads // settings.workers_for(engine)))
    if platform.libc_ver()[0] == "glibc":
        # By default it hands each request's buffers back to the kernel, to fault in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TOP_PAD, 64 << 20)
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
