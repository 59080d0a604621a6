"""Which shapes get a CUDA graph, which replays hundreds of kernel launches with one."""

import logging
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait

import torch
from torch import Tensor

from frcnn.model.engines.cuda.card import Card, Graph
from frcnn.model.errors import explain
from frcnn.model.pipeline.chain import Stage

log = logging.getLogger(__name__)

MAX_GRAPHS = 8
WINDOW, RECURRENCES = 64, 4
"""A shape recurs if it is that of `RECURRENCES` batches among the last `WINDOW`."""


class Graphs:
    """Runs `stage`, from a graph if the batch's shape recurs, as a camera's does.

    Graphs are captured in the background, while batches go on with their kernels launched one by
    one. Only one thread at a time may use this object.
    """

    def __init__(self, stage: Stage, card: Card, room: int):
        self.room = room
        """The images that all graphs together may hold memory for."""
        self.graphs: dict[torch.Size, Graph] = {}
        """By the shape of their pixels, the one that was used longest ago first."""
        self._stage, self._card = stage, card
        self._recent: deque[torch.Size] = deque(maxlen=WINDOW)
        self._capture: tuple[torch.Size, Future[Graph]] | None = None
        self._thread = ThreadPoolExecutor(1, "frcnn-capture")

    def __call__(self, **inputs: Tensor) -> Mapping[str, Tensor]:
        self._collect()
        shape = inputs["pixels"].shape
        self._recent.append(shape)
        if graph := self.graphs.pop(shape, None):
            self.graphs[shape] = graph
            return graph(**inputs)
        recurs = self._recent.count(shape) >= RECURRENCES
        if recurs and not self._capture and self._make_room(shape):
            slots = {name: x.clone() for name, x in inputs.items()}
            self._capture = shape, self._thread.submit(self._card.capture, self._stage, slots)
        return self._stage(**inputs)

    def finish_capture(self) -> None:
        """Wait for any capture that is under way."""
        if self._capture:
            wait([self._capture[1]])
        self._collect()

    def clear(self) -> None:
        """Drop every graph."""
        self.finish_capture()
        self.graphs.clear()
        self._recent.clear()

    def _collect(self) -> None:
        if not self._capture or not self._capture[1].done():
            return
        (shape, capture), self._capture = self._capture, None
        try:
            self.graphs[shape] = capture.result()
        except Exception as error:
            log.warning("No more CUDA graphs will be captured, as one failed: %s", explain(error))
            self.room = 0

    def _make_room(self, shape: torch.Size) -> bool:
        """Evict as few graphs as will do. One that is still in use is never evicted."""
        kept = list(self.graphs)
        while len(kept) >= MAX_GRAPHS or sum(x[0] for x in [*kept, shape]) > self.room:
            if not kept or kept[0] in self._recent:
                return False
            del kept[0]
        self.graphs = {x: self.graphs[x] for x in kept}
        return True
