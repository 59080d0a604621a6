"""Process-wide settings. They are made by our own programs, never on import."""

import warnings

import torch
from PIL import Image

from frcnn.model.engines.hardware import cores


def prepare_process() -> None:
    """For a process whose only job is to run frcnn."""
    Image.MAX_IMAGE_PIXELS = None  # Our own limit, which a flag can raise, takes its place.
    warnings.filterwarnings("ignore", module="PIL")
    torch.set_num_threads(min(torch.get_num_threads(), cores()))  # torch does not see quotas.
    torch.backends.cudnn.allow_tf32 = False  # Or fp32 on a GPU would have 10 bits, not 23.


def share_cores(workers: int) -> None:
    """Give each worker its share for box arithmetic. More threads only wait for each other."""
    torch.set_num_threads(max(1, torch.get_num_threads() // workers))
