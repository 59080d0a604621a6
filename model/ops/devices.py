"""Making tensors on a device, without making the host wait."""

from functools import cache

import torch
from torch import Tensor

CPU = torch.device("cpu")


@cache
def constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """A spec's numbers as a tensor that is made once. Do not write to it."""
    return torch.tensor(values, dtype=torch.float32, device=device)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """A CPU tensor on `device`. Only pinned memory is copied in the background."""
    return tensor if device == CPU else tensor.pin_memory().to(device, non_blocking=True)
