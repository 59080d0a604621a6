"""Process-wide settings. They are made by our own programs, never on import."""

import ctypes
import logging
import platform
import sys
import warnings

import torch
from PIL import Image

from frcnn.model.engines.base import Engine
from frcnn.model.engines.hardware import cores
from frcnn.service.settings import Settings

M_TOP_PAD, M_MMAP_THRESHOLD = -2, -3
"""From glibc's malloc.h."""
SWITCH_SECONDS = 0.001
"""The event loop waits this long for a busy worker at each connection. Python's default is 5 ms."""


def prepare_process() -> None:
    """For a process whose only job is to run frcnn."""
    Image.MAX_IMAGE_PIXELS = None  # Our own limit, which a flag can raise, takes its place.
    warnings.filterwarnings("ignore", module="PIL")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # It remarks on each damaged tag.
    torch.set_num_threads(min(torch.get_num_threads(), cores()))  # torch does not see quotas.


def prepare_to_serve(engine: Engine, settings: Settings, always_busy: bool = False) -> None:
    """Where torch runs no dense stage on the CPU, its threads and page faults are left to save.

    A second thread speeds up a lone request. Where the workers are `always_busy`, it only costs.
    """
    sys.setswitchinterval(SWITCH_SECONDS)
    if engine.name == "torch" and engine.device.type == "cpu":
        return
    threads = torch.get_num_threads()
    share = threads // settings.workers_for(engine)  # Each worker has a thread pool of its own.
    least = min(2, threads) if engine.device.type == "cpu" and not always_busy else 1
    torch.set_num_threads(max(least, share))
    if platform.libc_ver()[0] == "glibc":
        # By default it hands each request's buffers back to the kernel, to fault in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TOP_PAD, 64 << 20)
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        # Pillow's blocks must be above that threshold, or a worker would keep its largest image.
        Image.core.set_block_size(64 << 20)  # type: ignore[attr-defined]
