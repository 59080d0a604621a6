"""A fake of the `torch.cuda` calls that `Card` makes. Its tensors live on the CPU.

A graph really replays the operations that it captured, on the same memory, as CUDA's does.
"""

import threading
from contextlib import contextmanager, nullcontext
from itertools import count
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from frcnn.model.engines.cuda.card import POOLED_STREAMS, Card
from frcnn.model.ops.devices import CPU


class FakeStream:
    def __init__(self):
        self.awaited = []

    def record_event(self):
        return self

    def wait_event(self, event):
        self.awaited.append(event)

    def wait_stream(self, stream):
        self.awaited.append(stream)

    def synchronize(self):
        pass


class FakeGraph(TorchDispatchMode):
    def __init__(self, cuda):
        super().__init__()
        self.cuda, self.calls, self.spoilt = cuda, [], False

    def capture_begin(self, pool, capture_error_mode):
        assert capture_error_mode == "thread_local", "other threads must be free to work"
        assert not self.cuda.capturing, "a process can capture one graph at a time"
        self.cuda.capturing = True
        self.cuda.capture_streams.append(self.cuda.current_stream())
        assert self.cuda.may_capture.wait(60)
        self.__enter__()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.spoilt |= (
            self.cuda.capture_fails or function is torch.ops.aten._local_scalar_dense.default
        )
        if self.spoilt:
            raise RuntimeError("operation not permitted when stream is capturing")
        outputs = function(*args, **kwargs or {})
        self.calls.append((function, args, kwargs or {}, outputs))
        return outputs

    def capture_end(self):
        self.__exit__(None, None, None)
        if self.spoilt:  # As torch does, it leaves the allocator in capture mode.
            raise RuntimeError("operation failed due to a previous error during capture")
        self.cuda.capturing = False

    def replay(self):
        self.cuda.replays += 1
        for function, args, kwargs, outputs in self.calls:
            fresh = function(*args, **kwargs)
            for old, new in zip(tree_leaves(outputs), tree_leaves(fresh), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


class FakeCuda:
    """A card with `free` bytes, on which the largest image takes `image_bytes`."""

    def __init__(self, free=80e9, image_bytes=0.3e9):
        self.free, self.image_bytes = free, image_bytes
        self.capturing = self.capture_fails = False
        self.replays, self.capture_streams = 0, []
        self.may_capture = threading.Event()
        self.may_capture.set()
        self.memory = SimpleNamespace(_cuda_endAllocateToPool=self._end_allocating)
        self._local, self._default, self._turns = threading.local(), FakeStream(), count()
        self._high_priority = [FakeStream() for _ in range(POOLED_STREAMS)]

    def card(self):
        return Card(CPU, self)

    def Stream(self, device, priority=0):  # noqa: N802
        return self._high_priority[next(self._turns) % POOLED_STREAMS] if priority else FakeStream()

    def CUDAGraph(self):  # noqa: N802
        return FakeGraph(self)

    def current_stream(self, device=None):
        return getattr(self._local, "stream", self._default)

    @contextmanager
    def stream(self, stream):
        before, self._local.stream = self.current_stream(), stream
        try:
            yield
        finally:
            self._local.stream = before

    def device(self, device):
        return nullcontext()

    def current_device(self):
        return 0

    def graph_pool_handle(self):
        return object()

    def empty_cache(self):
        assert not self.capturing, "the cache cannot be emptied during a capture"

    def mem_get_info(self, device):
        return self.free, self.free

    def reset_peak_memory_stats(self, device):
        pass

    def memory_allocated(self, device):
        return 0

    def max_memory_allocated(self, device):
        return self.image_bytes

    def _end_allocating(self, device, pool):
        self.capturing = False
