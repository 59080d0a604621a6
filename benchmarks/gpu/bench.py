"""The device under test, and the size of the work that suits it."""

import gc
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image

from frcnn.model.detector import Detector
from frcnn.model.engines.cuda.card import Card
from frcnn.model.engines.cuda.start import start_engine
from frcnn.model.engines.hardware import describe
from frcnn.model.engines.runtime import Precision
from frcnn.model.model import Model
from tests.fake_cuda import FakeCuda
from tests.support import COFFEE


@dataclass(frozen=True)
class Bench:
    """On a CPU, the engine runs on the tests' fake of CUDA, with small inputs and few requests."""

    device: torch.device
    report: Path
    scratch: Path

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def short_side(self) -> int:
        return 800 if self.is_gpu else 96

    @property
    def precisions(self) -> list[Precision]:
        """The default first."""
        if not self.is_gpu:
            return ["fp32"]
        return ["fp16", "bf16", "fp32"] if describe(self.device).bf16 else ["fp16", "fp32"]

    @property
    def proposals(self) -> int | None:
        """None leaves each family its own number."""
        return None if self.is_gpu else 40

    def count(self, on_gpu: int) -> int:
        return on_gpu if self.is_gpu else max(2, on_gpu // 50)

    def detector(
        self, model: Model, precision: Precision | None = None, memory_gb: float | None = None
    ) -> Detector:
        gc.collect()  # An engine that was dropped gives its memory back.
        card = Card(self.device) if self.is_gpu else FakeCuda().card()
        return Detector(
            model, start_engine(model, card, precision or self.precisions[0], memory_gb)
        )


def photo(size: tuple[int, int] = (640, 480)) -> Image.Image:
    with Image.open(COFFEE) as image:
        return image.resize(size)
