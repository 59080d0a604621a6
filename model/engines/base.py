"""What a detector asks of an engine, and what an engine says about itself."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from frcnn.model.engines.hardware import Hardware
from frcnn.model.engines.runtime import Precision, Runtime
from frcnn.model.errors import NonFiniteError
from frcnn.model.imaging.transform import ImInfo, to_input
from frcnn.model.model import Model
from frcnn.model.pipeline.chain import Chain, Regions
from frcnn.model.pipeline.proposals import Frames
from frcnn.model.stopwatch import Stopwatch


class Engine:
    """Runs a chain on one image at a time, on the caller's thread. Threads may share one."""

    workers = 2
    """How many calling threads keep it busy."""

    def __init__(self, name: str, device: torch.device, precision: Precision, chain: Chain):
        self.name = name
        self.device = device
        self.precision = precision
        self.chain = chain

    def classify(self, image: Image.Image, info: ImInfo, timed: Stopwatch) -> Regions:
        """Resize an RGB image, propose regions in it, and classify them."""
        with timed("resize"):
            pixels = to_input(image, info, self.chain.spec, self.device)
        return self.classify_pixels(pixels, info, timed)

    def classify_pixels(self, pixels: Tensor, info: ImInfo, timed: Stopwatch) -> Regions:
        """Do the rest of `classify`, given the (1, 3, M, N) input."""
        trace = self.chain.run(Frames.of([info], self.device), timed, pixels=pixels)
        if not trace.finite():
            raise NonFiniteError(f"the network gave NaN or infinity in {self.precision}")
        return Regions(**{name: column[0].cpu() for name, column in trace.columns().items()})


class EngineKind(NamedTuple):
    """An engine that can be chosen."""

    name: str
    precisions: Callable[[Hardware, bool], Sequence[Precision]]
    """Lists those that it runs on some hardware, its default first, or none if it cannot run there.

    The flag says whether the model has been calibrated for int8.
    """
    build: Callable[[Model, Hardware, Precision, Runtime], Engine]
