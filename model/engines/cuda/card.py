"""Every call that the engine makes to CUDA: streams, copies, memory and graph capture."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from frcnn.model.pipeline.chain import Stage

POOLED_STREAMS = 32
"""torch hands out this many streams of each priority, round and round."""

_CAPTURING = threading.Lock()
"""A process may capture one graph at a time, and may not empty the allocator's cache meanwhile."""
_GRAPHS: "weakref.WeakSet[Graph]" = weakref.WeakSet()
"""The live graphs of every model in the process, which must not share a stream."""


def is_out_of_memory(error: BaseException) -> bool:
    """cuDNN, cuBLAS and the driver report it in words, where torch's allocator has a class."""
    in_words = "ALLOC_FAILED" in str(error) or "out of memory" in str(error)
    return isinstance(error, torch.OutOfMemoryError) or in_words


class Upload(NamedTuple):
    """A tensor on its way to the card. Keep it until the work that reads it is done."""

    tensor: Tensor
    ready: Any
    """The CUDA event that marks its arrival."""


class Graph:
    """A captured `Stage`. Its outputs last until its next call."""

    def __init__(
        self, graph: Any, stream: Any, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]
    ):
        self.stream = stream
        self._graph, self._inputs, self._outputs = graph, inputs, outputs

    def __call__(self, **inputs: Tensor) -> Mapping[str, Tensor]:
        for name, slot in self._inputs.items():
            slot.copy_(inputs[name])
        self._graph.replay()
        return self._outputs


class Card:
    """A GPU, with a stream for uploads and one for compute, so that the two overlap.

    `cuda` is `torch.cuda`, or a fake of it.
    """

    def __init__(self, device: torch.device, cuda: Any = torch.cuda):
        self.device = device
        self._cuda = cuda
        self._uploads = cuda.Stream(device)
        self._compute = cuda.Stream(device)

    def upload(self, make: Callable[[], Tensor]) -> Upload:
        """Run `make`, which copies a tensor to the card, on the upload stream."""
        with self._on(self._uploads):
            return Upload(make(), self._uploads.record_event())

    @contextmanager
    def computing(self, uploads: Iterable[Upload] = ()) -> Iterator[None]:
        """Run a block on the compute stream, whose kernels wait for `uploads` to arrive."""
        for upload in uploads:
            self._compute.wait_event(upload.ready)
        with self._on(self._compute):
            yield

    def download(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Copy the compute stream's results to the host. This is the one wait in a pass."""
        copies = {name: x.to("cpu", non_blocking=True, copy=True) for name, x in tensors.items()}
        self._compute.synchronize()
        return copies

    def await_weights(self) -> None:
        """Wait for what the calling thread has sent to the card on its usual stream."""
        self._cuda.current_stream(self.device).synchronize()

    def free_bytes(self) -> int:
        """Measure the memory that no process is using."""
        self.release_cache()
        free, _ = self._cuda.mem_get_info(self.device)
        return int(free)

    def peak_bytes(self, work: Callable[[], object]) -> int:
        """Measure the most memory that `work` adds at any moment."""
        self._cuda.reset_peak_memory_stats(self.device)
        before = self._cuda.memory_allocated(self.device)
        work()
        return int(self._cuda.max_memory_allocated(self.device) - before)

    def release_cache(self) -> None:
        """Hand the allocator's unused blocks, and those of dropped graphs, back to the driver."""
        with _CAPTURING:
            self._cuda.empty_cache()

    def capture(self, stage: Stage, inputs: Mapping[str, Tensor]) -> Graph:
        """Capture `stage` as a graph that owns `inputs`. Other threads go on working meanwhile.

        Each graph has its own stream, because dropping a graph frees its stream's cuBLAS workspace
        (pytorch/pytorch#193402). It has its own memory pool, so that dropping it frees that.
        """
        with _CAPTURING:
            stream = self._unused_stream()
            stream.wait_stream(self._compute)
            with self._on(stream):
                stage(**inputs)  # cuDNN and cuBLAS set themselves up, which cannot be captured.
                stream.synchronize()
                self._cuda.empty_cache()
                graph, pool = self._cuda.CUDAGraph(), self._cuda.graph_pool_handle()
                graph.capture_begin(pool, capture_error_mode="thread_local")
                try:
                    outputs = stage(**inputs)
                finally:
                    self._end_capture(graph, pool)
            captured = Graph(graph, stream, inputs, outputs)
            _GRAPHS.add(captured)
        return captured

    def _end_capture(self, graph: Any, pool: Any) -> None:
        try:
            graph.capture_end()
        except RuntimeError:
            # torch leaves its allocator in capture mode, where it would never free its cache.
            with suppress(RuntimeError):
                self._cuda.memory._cuda_endAllocateToPool(self._cuda.current_device(), pool)
            raise

    def _unused_stream(self) -> Any:
        """Graphs take high-priority streams, which are a pool apart from those that run work."""
        used = [graph.stream for graph in _GRAPHS]
        for _ in range(POOLED_STREAMS):
            if (stream := self._cuda.Stream(self.device, priority=-1)) not in used:
                return stream
        raise RuntimeError("every stream has a graph already")

    @contextmanager
    def _on(self, stream: Any) -> Iterator[None]:
        """Switch this thread to the card and a stream, and back whatever happens."""
        with self._cuda.device(self.device), self._cuda.stream(stream):
            yield
