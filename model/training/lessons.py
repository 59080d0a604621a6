"""Fresh views with the frozen stage's maps of them, prepared ahead on a second thread."""

import random
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import torch
from torch import Tensor

from frcnn.model.data.dataset import Sample
from frcnn.model.pipeline.chain import Stage
from frcnn.model.spec import Spec
from frcnn.model.training.teacher import Advice
from frcnn.model.training.views import Unlabelled, View, random_view

PREFETCH = 16


class Lesson(NamedTuple):
    """A view, the frozen stage's maps of it in bfloat16, and any advice on it."""

    view: View
    maps: dict[str, Tensor]
    advice: Advice | None
    proposals: Tensor | None = None
    """Known once the RPN has learnt from the view."""


def lessons(
    order: Sequence[Sample | Unlabelled],
    done: int,
    seed: int,
    spec: Spec,
    frozen: Stage,
    device: torch.device,
) -> Iterator[Lesson]:
    """Yield a lesson for each step after the first `done`. Resuming changes no step's view."""

    def prepare(step: int) -> Lesson:
        pixels, view = random_view(order[step], spec, random.Random(f"{seed} {step}"))
        outputs = frozen(pixels=pixels)
        maps = {
            name: output.to(torch.bfloat16, memory_format=torch.channels_last, copy=True)
            for name, output in outputs.items()
            if name not in Advice._fields
        }
        view = view.to(device)
        if "scores" not in outputs:
            return Lesson(view, maps, None)
        advice = Advice.of(outputs, view.info)
        is_labelled = isinstance(order[step], Sample)
        return Lesson(advice.steady(view) if is_labelled else advice.label(view), maps, advice)

    pending: deque[Future[Lesson]] = deque()
    with ThreadPoolExecutor(1) as thread:
        for step in range(done, len(order)):
            pending.append(thread.submit(prepare, step))
            if len(pending) > PREFETCH:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
