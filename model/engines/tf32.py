"""True fp32 on a GPU. By default torch convolves in TF32, which keeps 10 bits of the 23."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_lock = threading.Lock()
_saved: list[list[str]] = []
"""The settings that each open block found. The first entry holds the user's own."""


@contextmanager
def without_tf32() -> Iterator[None]:
    """Turn TF32 off. The settings are process-wide, so the last thread to leave restores them."""
    backends: Any = torch.backends
    settings = (backends.cudnn.conv, backends.cuda.matmul)
    with _lock:
        _saved.append([setting.fp32_precision for setting in settings])
        for setting in settings:
            setting.fp32_precision = "ieee"
    try:
        yield
    finally:
        with _lock:
            for setting, value in zip(settings, _saved.pop(), strict=True):
                setting.fp32_precision = value
