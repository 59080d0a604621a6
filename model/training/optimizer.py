"""The weight update: Muon for hidden layers, AdamW for predictors and biases."""

from typing import Any

import torch
from torch import nn

from frcnn.model.engines.hardware import Hardware
from frcnn.model.networks.hints import Hint, has_hint, weighted_layers
from frcnn.model.training.muon import Muon

LEARNING_RATE = 1.5e-3
WARM_UP = 0.02
"""The share of the run over which the rate rises from zero."""
DECAY = 0.6
"""The share of the run over which the rate falls to zero."""
HUGE, HUGE_RATE = 4_000_000, 0.1
"""Muon is too slow for a matrix with more weights, which gets AdamW at this share of the rate."""
MAX_GRADIENT_NORM = 5.0


class Optimizer:
    """Updates the parameters of a network that require a gradient."""

    def __init__(self, network: nn.Module, hardware: Hardware):
        self.parameters = [p for p in network.parameters() if p.requires_grad]
        hidden = [
            layer.weight
            for _, layer in weighted_layers(network)
            if layer.weight.requires_grad and not has_hint(layer, Hint.PREDICTOR)
        ]
        is_hidden = set(hidden)
        adamw_groups: list[dict[str, Any]] = [
            {"params": [p for p in self.parameters if p not in is_hidden]},
            {"params": [p for p in hidden if p.numel() > HUGE], "fused": True, "share": HUGE_RATE},
        ]
        dtype = torch.bfloat16 if hardware.bf16 else torch.float32
        self._optimizers = [
            Muon([p for p in hidden if p.numel() <= HUGE], dtype),
            torch.optim.AdamW(adamw_groups, weight_decay=0.02),
        ]

    def update(self, progress: float) -> None:
        """Apply and clear the gradients, at the rate for a point between 0 and 1 in the run."""
        nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        rate = LEARNING_RATE * min(1, progress / WARM_UP, (1 - progress) / DECAY)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate * group.get("share", 1)
            optimizer.step()
            optimizer.zero_grad()

    def state(self) -> list[dict[str, Any]]:
        """Give the momenta, for a checkpoint."""
        return [optimizer.state_dict() for optimizer in self._optimizers]

    def restore(self, state: list[dict[str, Any]]) -> None:
        """Take back what `state` gave."""
        for optimizer, saved in zip(self._optimizers, state, strict=True):
            optimizer.load_state_dict(saved)
