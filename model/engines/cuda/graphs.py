"""Which shapes get a CUDA graph, which replays hundreds of kernel launches with one."""

import logging
from collections import deque
from collections.abc import Mapping

import torch
from torch import Tensor

from frcnn.model.engines.cuda.budget import NO_GRAPHS
from frcnn.model.engines.cuda.card import Card, Graph
from frcnn.model.errors import explain
from frcnn.model.pipeline.chain import Stage

log = logging.getLogger(__name__)

MAX_GRAPHS = 128
WINDOW = 256
"""The batches that are remembered. A shape gets a graph when it comes twice among them."""


class Graphs:
    """Runs `stage`, from a graph if the batch's shape has come before.

    The graphs share one pool of memory, so outputs last only until the next call. They also share
    cuBLAS's workspace, which torch frees with any one of them (pytorch/pytorch#193402), so they are
    only ever dropped together. One thread at a time may use this object.
    """

    def __init__(self, stage: Stage, card: Card):
        self.budget = NO_GRAPHS
        self.graphs: dict[torch.Size, Graph] = {}
        """By the shape of their pixels."""
        self._stage, self._card = stage, card
        self._pool = card.new_pool()
        self._recent: deque[torch.Size] = deque(maxlen=WINDOW)

    def __call__(self, **inputs: Tensor) -> Mapping[str, Tensor]:
        shape = inputs["pixels"].shape
        # A shape's first run sets cuDNN and cuBLAS up, which cannot be captured.
        if shape not in self.graphs and shape in self._recent:
            if self._has_room_for(shape):
                self._capture(shape, inputs)
            elif self._are_stale():
                self.clear()
        outputs = self.graphs.get(shape, self._stage)(**inputs)
        self._recent.append(shape)
        return outputs

    def clear(self) -> None:
        """Drop every graph, and give their memory back. Shapes still in use get new ones."""
        self.graphs.clear()
        self._recent.clear()
        self._pool = self._card.new_pool()
        self._card.release_cache()

    def retreat(self) -> None:
        """Start again with half the memory. A fault that keeps coming thus ends all capturing."""
        self.budget = self.budget._replace(graph_bytes=self.budget.graph_bytes // 2)
        self.clear()

    def _capture(self, shape: torch.Size, inputs: Mapping[str, Tensor]) -> None:
        try:
            self.graphs[shape] = self._card.capture(self._stage, inputs, self._pool)
            return
        except RuntimeError as error:
            log.warning("The CUDA graphs are dropped, as a capture failed: %s", explain(error))
        self.retreat()  # Only out here is the error gone, and with it the graph that failed.

    def _has_room_for(self, shape: torch.Size) -> bool:
        used = sum(graph.added_bytes for graph in self.graphs.values())
        at_worst = shape[0] * self.budget.image_bytes
        return len(self.graphs) < MAX_GRAPHS and used + at_worst <= self.budget.graph_bytes

    def _are_stale(self) -> bool:
        """Whether there are graphs, but most recent batches had other shapes."""
        misses = sum(shape not in self.graphs for shape in self._recent)
        return bool(self.graphs) and misses > WINDOW // 2
