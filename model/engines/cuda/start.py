"""Starting the GPU engine: load the weights, measure what an image costs, and check the answers."""

import logging

import torch

from frcnn.model.engines.checks import (
    MAX_DRIFT,
    FailedCheckError,
    Pattern,
    difference,
    drift,
    make_pattern,
)
from frcnn.model.engines.cuda.budget import Budget, plan_budget
from frcnn.model.engines.cuda.card import Card, is_out_of_memory
from frcnn.model.engines.cuda.engine import Answer, CudaEngine, Item
from frcnn.model.engines.cuda.graphs import RECURRENCES
from frcnn.model.engines.pytorch import torch_chain, torch_engine
from frcnn.model.engines.runtime import Precision
from frcnn.model.errors import ModelError, explain
from frcnn.model.imaging.transform import ImInfo, plan_resize
from frcnn.model.model import Model
from frcnn.model.networks.network import Network, load_network

log = logging.getLogger(__name__)

GIGA = 10**9
FREE_SHARE = 0.9
"""The share of a card's free memory that a model plans for, unless it is told an amount."""


def start_engine(
    model: Model, card: Card, precision: Precision, memory_gb: float | None = None
) -> CudaEngine:
    """Give an engine that is ready to serve, or raise a `ModelError`."""
    network = load_network(model)
    try:
        free_at_first = card.free_bytes()
        exact = torch_engine(network, card.device, "fp32")
        fast = exact if precision == "fp32" else torch_engine(network, card.device, precision)
        card.await_weights()
        engine = CudaEngine(fast, exact, card)
        image_bytes = card.peak_bytes(lambda: _run_largest_input(engine))
        engine.keep_to(Budget(batch_size=1, graph_images=1))
        # A precision that is far off is the chooser's to refuse, or the user's to insist on.
        if drift(engine, model) < MAX_DRIFT:
            _check(engine, network)
        in_use = max(0, free_at_first - card.free_bytes())
    except (RuntimeError, ArithmeticError) as error:
        if is_out_of_memory(error):
            raise ModelError(
                f"{card.device} has too little free memory for {model.name}; "
                "free some, or try a smaller --short-side or --device cpu"
            ) from error
        raise FailedCheckError(f"the cuda engine cannot start: {explain(error)}") from error

    allowed = min(FREE_SHARE * free_at_first, memory_gb * GIGA if memory_gb else free_at_first)
    budget = plan_budget(allowed - in_use, image_bytes)
    if not engine.graphs.room:  # The check could not capture one.
        budget = budget._replace(graph_images=0)
    engine.keep_to(budget)
    message = "%.1f GB of GPU memory allows batches of %d, and CUDA graphs for %d images"
    log.info(message, allowed / GIGA, budget.batch_size, budget.graph_images)
    return engine


def _run_largest_input(engine: CudaEngine) -> None:
    resize = engine.chain.spec.resize
    info = plan_resize(min(resize.short_side, resize.long_side), resize.long_side, resize)
    # Noise, because a blank input's ties could send it to fp32, which takes more memory.
    pixels = torch.randn(1, 3, *info.padded_size, generator=torch.Generator().manual_seed(0))
    engine.batcher.submit(info.padded_size, _item(engine, pixels, info)).result()


def _check(engine: CudaEngine, network: Network) -> None:
    """Compare the pass with fp32 on the CPU: launched, batched, and replayed on a new input."""
    exact = torch_chain(network)
    first, second = (make_pattern(network.spec, left) for left in (-2, -1.2))

    def compare(*patterns: Pattern) -> None:
        answers = engine.run([_item(engine, *pattern) for pattern in patterns])
        for answer, pattern in zip(answers, patterns, strict=True):
            if not isinstance(answer, Answer):
                raise answer
            if fault := difference(answer.regions, pattern, exact):
                raise ArithmeticError(fault)

    compare(first, second)
    for _ in range(RECURRENCES):
        engine.run([_item(engine, *first)])
    engine.graphs.finish_capture()
    compare(second)
    engine.graphs.clear()


def _item(engine: CudaEngine, pixels: torch.Tensor, info: ImInfo) -> Item:
    return Item(engine.card.upload(lambda: pixels), info)
