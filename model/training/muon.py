"""Muon (Jordan et al., 2024): momentum, with each matrix's update made nearly orthogonal.

`torch.optim.Muon` always multiplies in bfloat16, which is 18 times slower than fp32 on a CPU that
emulates it.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.9
WEIGHT_DECAY = 0.2
ITERATIONS = 4
POLYNOMIAL = (3.4445, -4.775, 2.0315)
"""Each iteration applies this odd quintic to the singular values, which drives them towards 1."""
ADAMW_SIZE = 0.2
"""The usual root mean square of AdamW's update. Matching it lets the two share a learning rate."""


class Muon(torch.optim.Optimizer):
    """Updates matrices, and kernels as matrices with a row for each output."""

    def __init__(self, weights: Iterable[Tensor], dtype: torch.dtype):
        """`dtype` is the type that the orthogonalisation multiplies in."""
        super().__init__(weights, {"lr": 0.0})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Apply the gradients."""
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is None:
                continue
            state = self.state[weight]
            if not state:
                state["momentum"] = torch.zeros_like(weight)
            state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
            look_ahead = weight.grad.lerp(state["momentum"], MOMENTUM)  # Nesterov's.
            update = _orthogonalised(look_ahead.flatten(1).to(self.dtype))
            size = ADAMW_SIZE * math.sqrt(max(update.shape))
            weight.mul_(1 - group["lr"] * WEIGHT_DECAY)
            weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * size)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Run Newton-Schulz iterations, with the shorter side's Gram matrix."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    linear, cubic, quintic = POLYNOMIAL
    x: Tensor = matrix.contiguous() / matrix.norm().clamp(min=1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, cubic * gram + quintic * gram @ gram, x, beta=linear)
    return x
