"""Making tensors on a device, without making the host wait."""

from functools import cache

import torch
from torch import Tensor

CPU = torch.device("cpu")


@cache
def constant(
    values: tuple[float, ...], device: torch.device, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Give a few numbers as a tensor that is made once and kept for good. Do not write to it."""
    return torch.tensor(values, dtype=dtype, device=device)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """A CPU tensor on `device`. Only pinned memory is copied in the background."""
    return tensor if device == CPU else tensor.pin_memory().to(device, non_blocking=True)
