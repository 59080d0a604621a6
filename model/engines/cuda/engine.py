"""Images from many threads, through the card in batches.

Only images of one padded size share a batch, so none is padded for another's sake.
"""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from frcnn.model.engines.base import Engine
from frcnn.model.engines.cuda.batching import Batcher
from frcnn.model.engines.cuda.budget import MAX_BATCH, Budget
from frcnn.model.engines.cuda.card import Card, Upload, is_out_of_memory
from frcnn.model.engines.cuda.fixed_pass import fixed_pass, regions_of
from frcnn.model.engines.cuda.graphs import Graphs
from frcnn.model.errors import NonFiniteError
from frcnn.model.imaging.transform import ImInfo, to_input
from frcnn.model.ops.devices import upload
from frcnn.model.pipeline.chain import Regions
from frcnn.model.pipeline.proposals import Frames
from frcnn.model.stopwatch import Stopwatch

log = logging.getLogger(__name__)

MAX_PIXELS_ON_CARD = 2_500_000
"""A larger image is resized on the CPU, so that its size never decides the card's memory."""


class Item(NamedTuple):
    """One image's (1, 3, M, N) input, on the card or still on the host."""

    pixels: Upload
    info: ImInfo


class Answer(NamedTuple):
    """One image's regions, and the size of the batch that it ran in."""

    regions: Regions
    batch_size: int


class CudaEngine(Engine):
    """Runs the fixed pass of `fast`. An image that it cannot vouch for runs again on `exact`."""

    workers = 2 * MAX_BATCH
    """One batch is decoded while another runs."""

    def __init__(self, fast: Engine, exact: Engine, card: Card):
        super().__init__("cuda", fast.device, fast.precision, fast.chain)
        self.card = card
        self.graphs = Graphs(fixed_pass(fast.chain), card, room=0)
        self.batcher = Batcher(self.run, limit=1)
        self._exact = exact

    def keep_to(self, budget: Budget) -> None:
        """Set the size of batches and the room for graphs."""
        self.batcher.limit, self.graphs.room = budget.batch_size, budget.graph_images

    def classify(self, image: Image.Image, info: ImInfo, timed: Stopwatch) -> Regions:
        with timed("resize"):
            item = Item(self._upload(image, info), info)
        with timed("gpu"):
            regions, timed.batch_size = self.batcher.submit(info.padded_size, item).result()
        return regions

    def run(self, batch: Sequence[Item]) -> list[Answer | Exception]:
        """Answer a batch. If memory runs out, it is split, and later batches are smaller."""
        while True:
            try:
                return self._run(batch)
            except RuntimeError as error:
                nothing_to_give_up = len(batch) == 1 and not (
                    self.graphs.room or self.graphs.graphs
                )
                if nothing_to_give_up or not is_out_of_memory(error):
                    raise
            # Only out here is the error gone, and with it the tensors that its traceback held.
            if len(batch) > 1:
                return self._run_in_halves(batch)
            log.warning("The GPU ran out of memory for one image, so its CUDA graphs are dropped")
            self.graphs.clear()
            self.graphs.room = 0
            self.card.release_cache()

    def _run_in_halves(self, batch: Sequence[Item]) -> list[Answer | Exception]:
        half = len(batch) // 2
        if half < self.batcher.limit:
            log.warning("The GPU ran out of memory, so batches now hold at most %d", half)
            self.batcher.limit = half
        self.card.release_cache()
        return self.run(batch[:half]) + self.run(batch[half:])

    def _run(self, batch: Sequence[Item]) -> list[Answer | Exception]:
        with self.card.computing(item.pixels for item in batch):
            inputs = [item.pixels.tensor.to(self.device) for item in batch]
            frames = Frames.of([item.info for item in batch], self.device)
            outputs = self.graphs(pixels=torch.cat(inputs), im_info=frames.im_info)
            outputs = self.card.download(outputs)
            answers: list[Answer | Exception] = []
            for image, (pixels, item) in enumerate(zip(inputs, batch, strict=True)):
                regions = regions_of(outputs, image)
                answers.append(
                    Answer(regions, len(batch)) if regions else self._run_exact(pixels, item.info)
                )
        return answers

    def _run_exact(self, pixels: Tensor, info: ImInfo) -> Answer | NonFiniteError:
        try:
            return Answer(self._exact.classify_pixels(pixels, info, Stopwatch()), batch_size=1)
        except NonFiniteError as error:
            return error

    def _upload(self, image: Image.Image, info: ImInfo) -> Upload:
        spec = self.chain.spec

        def on_card() -> Tensor:
            if image.width * image.height > MAX_PIXELS_ON_CARD:
                return upload(to_input(image, info, spec), self.device)
            return to_input(image, info, spec, self.device)

        try:
            return self.card.upload(on_card)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        return self.card.upload(lambda: to_input(image, info, spec))  # It waits on the host.
