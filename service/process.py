"""Process-wide settings. They are made by our own programs, never on import."""

import warnings

import torch
from PIL import Image

from frcnn.model.engines.base import Engine
from frcnn.model.engines.hardware import cores
from frcnn.service.settings import Settings


def prepare_process() -> None:
    """For a process whose only job is to run frcnn."""
    Image.MAX_IMAGE_PIXELS = None  # Our own limit, which a flag can raise, takes its place.
    warnings.filterwarnings("ignore", module="PIL")
    torch.set_num_threads(min(torch.get_num_threads(), cores()))  # torch does not see quotas.
    torch.backends.cudnn.allow_tf32 = False  # Or fp32 on a GPU would have 10 bits, not 23.


def share_cores(engine: Engine, settings: Settings) -> None:
    """Where torch does only the box arithmetic, give each worker its share of the threads."""
    if engine.name == "openvino":
        torch.set_num_threads(max(1, torch.get_num_threads() // settings.workers_for(engine)))
