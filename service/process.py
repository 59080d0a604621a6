"""Process-wide settings. They are made by our own programs, never on import."""

import warnings

from PIL import Image


def prepare_process() -> None:
    """For a process whose only job is to run frcnn."""
    Image.MAX_IMAGE_PIXELS = None  # Our own limit, which a flag can raise, takes its place.
    warnings.filterwarnings("ignore", module="PIL")
