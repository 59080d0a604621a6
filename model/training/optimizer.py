"""The weight update: Muon for hidden layers, AdamW for predictors and biases."""

from typing import Any

import torch
from torch import Tensor, nn

LEARNING_RATE = 1.5e-3
WARM_UP = 0.02
DECAY = 0.6
"""The share of the run over which the rate falls to zero."""
HUGE = 4_000_000
"""Muon is too slow for a larger matrix, which gets AdamW at a tenth of the rate."""


class Optimizer:
    """Updates the parameters of a network that require a gradient."""

    def __init__(self, network: nn.Module):
        self.parameters = {n: p for n, p in network.named_parameters() if p.requires_grad}
        huge, hidden, rest = [], [], []
        for name, parameter in self.parameters.items():
            if name.endswith(("bias", "places", "scores.weight", "deltas.weight")):
                rest.append(parameter)
            elif parameter.numel() > HUGE:
                huge.append(parameter)
            else:
                hidden.append(parameter)
        # Muon takes matrices only, so it is given a view of each kernel as one.
        self._matrices = [(_as_matrix(p.detach()), p) for p in hidden]
        groups: list[dict[str, Any]] = [{"params": rest}, {"params": huge, "fused": True}]
        self._optimizers = [
            torch.optim.Muon(
                [matrix for matrix, _ in self._matrices],
                weight_decay=0.2,
                momentum=0.9,
                ns_steps=4,
                adjust_lr_fn="match_rms_adamw",
            ),
            torch.optim.AdamW(groups, weight_decay=0.02),
        ]

    def update(self, progress: float) -> None:
        """Apply and clear the gradients, at the rate for a point between 0 and 1 in the run."""
        nn.utils.clip_grad_norm_(self.parameters.values(), 5.0)
        for matrix, parameter in self._matrices:
            matrix.grad = None if parameter.grad is None else _as_matrix(parameter.grad)
        for optimizer in self._optimizers:
            rate = LEARNING_RATE * min(1, progress / WARM_UP, (1 - progress) / DECAY)
            for group, share in zip(optimizer.param_groups, (1, 0.1), strict=False):
                group["lr"] = rate * share
            optimizer.step()
        for parameter in self.parameters.values():
            parameter.grad = None

    def state(self) -> list[dict[str, Any]]:
        """The momenta, for a checkpoint."""
        return [optimizer.state_dict() for optimizer in self._optimizers]

    def restore(self, state: list[dict[str, Any]]) -> None:
        """The inverse of `state`."""
        for optimizer, saved in zip(self._optimizers, state, strict=True):
            optimizer.load_state_dict(saved)


def _as_matrix(weight: Tensor) -> Tensor:
    """A view with a row for each output. Kernels are stored channels-last."""
    return weight.movedim(1, -1).view(len(weight), -1)
