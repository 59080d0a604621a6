"""CUDA graphs, which replay a function's hundreds of kernels with one launch."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from frcnn.model.engines.base import Stage

MAX_GRAPHS = 64


class Graphs:
    """Records `function` the second time that it meets a set of shapes, for up to `MAX_GRAPHS`.

    Other shapes run the same kernels, launched one by one. The graphs share their memory, so
    calls must take turns, and the outputs of one last only until the next.
    """

    def __init__(self, function: Stage):
        self._function = function
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self._calls: Counter[tuple[torch.Size, ...]] = Counter()
        self._graphs: dict[tuple[torch.Size, ...], Stage] = {}

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        shapes = tuple(x.shape for x in inputs)
        if len(self._graphs) < MAX_GRAPHS:
            self._calls[shapes] += 1
            if self._calls[shapes] == 2:
                self._graphs[shapes] = self._record([x.clone() for x in inputs])
        return self._graphs.get(shapes, self._function)(*inputs)

    def _record(self, slots: list[Tensor]) -> Stage:
        # cuDNN and cuBLAS set themselves up for each thread and stream, which cannot be recorded.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._function(*slots)
        graph = torch.cuda.CUDAGraph()
        # Other threads go on uploading images meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            outputs = self._function(*slots)

        def replay(*inputs: Tensor) -> Sequence[Tensor]:
            for slot, x in zip(slots, inputs, strict=True):
                slot.copy_(x)
            graph.replay()
            return outputs

        return replay
