"""Start-up checks of a fast path against plain fp32 on the CPU, on small test patterns."""

from collections.abc import Iterable

import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import box_iou

from frcnn.model.engines.base import Engine
from frcnn.model.engines.cuda.fused import Fused
from frcnn.model.imaging.transform import ImInfo, plan_resize, to_input
from frcnn.model.model import Model
from frcnn.model.networks.network import Maps, load_network
from frcnn.model.ops.devices import CPU
from frcnn.model.pipeline.pooling import pool_regions
from frcnn.model.pipeline.proposals import propose
from frcnn.model.spec import Spec

MAX_DRIFT = 0.05
"""The relative error in any dense output above which a fast path is not chosen."""


@torch.no_grad()
def drift(engine: Engine, model: Model) -> float:
    """The worst relative error of an engine's two stages."""
    spec, network = model.spec, load_network(model)
    pixels, _ = _pattern(spec, left=-2)
    expected = network.trunk(pixels)
    regions = torch.tensor([[0.0, 0, 256, 192], [40, 30, 160, 170], [150, 60, 200, 120]])
    pooled = pool_regions(Maps.of(expected, spec.architecture), regions, spec)
    return _worst_error(
        [*engine.trunk(pixels), *engine.head(*pooled)], [*expected, *network.head(*pooled)]
    )


@torch.no_grad()
def check_fused(fused: Fused, model: Model, device: torch.device) -> None:
    """Raise unless launching, recording and replaying all agree with fp32, alone and batched."""
    spec, network = model.spec, load_network(model)
    patterns = [_pattern(spec, left) for left in (-2, -1.2)]
    all_maps = [Maps.of(network.trunk(pixels), spec.architecture) for pixels, _ in patterns]
    leaders = [
        propose(x, info, spec)[0][:16] for x, (_, info) in zip(all_maps, patterns, strict=True)
    ]
    for batch in ([0], [0], [1], [0, 1], [0, 1], [1, 0]):
        answers = fused.run([(patterns[i][0].to(device), patterns[i][1]) for i in batch])
        for index, regions in zip(batch, answers, strict=True):
            if regions is None:
                raise ArithmeticError("its NMS did not settle")
            best = leaders[index]
            if len(best) and not (box_iou(best, regions.boxes) > 0.6).any(1).float().mean() > 0.7:
                raise ArithmeticError("its proposals differ from fp32's")
            if len(boxes := regions.boxes[:16]):
                exact = network.head(*pool_regions(all_maps[index], boxes, spec))
                error = _worst_error([regions.logits[:16], regions.deltas[:16]], exact)
                if not error < MAX_DRIFT:
                    raise ArithmeticError(f"its scores are {error:.0%} off fp32's")


def _pattern(spec: Spec, left: float) -> tuple[Tensor, ImInfo]:
    image = Image.effect_mandelbrot((256, 192), (left, -1.2, 1, 1.2), 30).convert("RGB")
    info = plan_resize(192, 256, spec.resize.at(192))
    return to_input(image, info, spec), info


def _worst_error(outputs: Iterable[Tensor], expected: Iterable[Tensor]) -> float:
    pairs = zip(outputs, expected, strict=True)
    errors = [(x.to(CPU) - exact).norm() / exact.norm().clamp(min=1e-6) for x, exact in pairs]
    return torch.stack(errors).max().item()
