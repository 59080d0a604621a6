"""Running a live torchvision model beside ours on a photograph, one stage at a time."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.functional import to_tensor

from frcnn.model.errors import ModelError, explain
from frcnn.model.imaging.transform import plan_resize, to_input
from frcnn.model.model import Model
from frcnn.model.networks.maps import Maps, RpnMap
from frcnn.model.networks.network import load_network
from frcnn.model.pipeline.chain import Regions
from frcnn.model.pipeline.pooling import pool_regions
from frcnn.model.pipeline.proposals import Frames, propose
from frcnn.model.pipeline.selection import Selection, select_detections

PHOTOGRAPH = Path(__file__).with_name("photograph.jpg")
MAX_ERROR = 2e-3
"""The relative error allowed in a dense stage. Rounding gives far less, and a wrong layer more."""
MIN_MATCHED = 0.97
"""The share of boxes that must have a twin. Rounding can tip the odd decision of NMS."""
SCORE_THRESHOLD, DETECTIONS = 0.01, 100


@torch.no_grad()
def require_agreement(reference: nn.Module, model: Model) -> None:
    """Raise, naming the first stage that differs. `reference` is a copy, which this changes."""
    spec, network = model.spec, load_network(model)
    photograph = Image.open(PHOTOGRAPH).convert("RGB")
    seen = _watch(reference, photograph.convert("L") if spec.pixels.order == "grey" else photograph)

    info = plan_resize(photograph.height, photograph.width, spec.resize)
    pixels, their_pixels = to_input(photograph, info, spec), seen["pixels"]
    _require_close("resize and normalisation", pixels[:, : their_pixels.shape[1]], their_pixels)

    maps = Maps.of(network.trunk(pixels), network.trunk.strides)
    their_maps, (objectness, offsets) = seen["maps"], seen["rpn"]
    for level, feature in zip(network.trunk.pooled_levels, maps.features, strict=True):
        _require_close("backbone", feature.values, _channels_last(their_maps[level]))
    for rpn, their_objectness, their_offsets in zip(maps.rpn, objectness, offsets, strict=True):
        _require_close("RPN", rpn.objectness, _channels_last(their_objectness))
        _require_close("RPN", rpn.deltas, _channels_last(their_offsets))

    noise = (map(_channels_last, outputs) for outputs in seen["rpn noise"])
    noisy_maps = Maps(list(map(RpnMap, *noise, network.trunk.strides.rpn)), maps.features)
    proposals = seen["proposals"]
    _require_twins("proposals", propose(noisy_maps, Frames.of([info]), spec).boxes[0], proposals)

    pooled = pool_regions(maps, proposals[None], spec)
    _require_close("pooling", pooled["pooled"], _channels_last(seen["pooled"]))
    verdicts, (logits, deltas) = network.head(**pooled), seen["head"]
    _require_close("box head", verdicts["logits"], logits)
    _require_close("box head", verdicts["deltas"], deltas[:, 4:])

    logits, deltas = seen["head noise"]
    slots = torch.arange(len(spec.classes))
    selection = Selection(slots, SCORE_THRESHOLD, spec.postprocess.iou_threshold, DETECTIONS)
    regions = Regions(proposals, logits[:, 0], logits, deltas[:, 4:])
    ours, theirs = select_detections(regions, info, spec, selection), seen["detections"]
    _require_twins(
        "postprocessing",
        _rows(ours.boxes, ours.scores, ours.slots + 1),
        _rows(theirs["boxes"], theirs["scores"], theirs["labels"]),
    )


def _watch(reference: Any, photograph: Image.Image) -> dict[str, Any]:
    """Run the reference, and note what passes between its stages.

    The outputs of its two predictors are noted and then replaced by noise. The steps after them
    thus have many boxes and no ties to work on, whatever the model makes of the photograph.
    """
    seen: dict[str, Any] = {}
    generator = torch.Generator().manual_seed(0)

    def noise(like: Any, spread: float) -> Any:
        if isinstance(like, Tensor):
            return spread * torch.randn(like.shape, generator=generator)
        return [noise(level, spread) for level in like]

    def replace_by_noise(name: str, _: nn.Module, __: Any, outputs: Any) -> Any:
        scores, offsets = seen[name] = outputs
        seen[f"{name} noise"] = noise(scores, 2.0), noise(offsets, 0.2)
        return seen[f"{name} noise"]

    def before_rpn(_: nn.Module, inputs: Any) -> None:
        seen.update(pixels=inputs[0].tensors, maps=list(inputs[1].values()))

    def after_pooling(_: nn.Module, inputs: Any, pooled: Tensor) -> None:
        seen.update(proposals=inputs[1][0], pooled=pooled)

    heads = reference.roi_heads
    heads.score_thresh, heads.detections_per_img = SCORE_THRESHOLD, DETECTIONS
    heads.mask_roi_pool = heads.keypoint_roi_pool = None
    reference.rpn.register_forward_pre_hook(before_rpn)
    reference.rpn.head.register_forward_hook(partial(replace_by_noise, "rpn"))
    heads.box_roi_pool.register_forward_hook(after_pooling)
    heads.box_predictor.register_forward_hook(partial(replace_by_noise, "head"))
    try:
        (seen["detections"],) = reference([to_tensor(photograph)])
    except Exception as error:  # This runs the user's code, which may raise anything.
        raise ModelError(f"it fails on a photograph: {explain(error)}") from error
    return seen


def _channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)


def _rows(boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    """Scale the scores so that twins, which lie within 0.5, differ in them by at most 0.001."""
    return torch.column_stack([boxes, 500 * scores, labels])


def _require_close(stage: str, ours: Tensor, theirs: Tensor) -> None:
    if ours.shape != theirs.shape:
        raise _differs(stage, f"it gives {tuple(theirs.shape)} where we give {tuple(ours.shape)}")
    error = (ours - theirs).double().norm() / theirs.double().norm().clamp(min=1e-6)
    if not error <= MAX_ERROR:
        raise _differs(stage, f"the outputs are {error:.1%} apart")


def _require_twins(stage: str, ours: Tensor, theirs: Tensor) -> None:
    close = torch.cdist(ours, theirs, p=torch.inf) < 0.5
    matched, count = int(min(close.any(0).sum(), close.any(1).sum())), max(close.shape)
    if matched < MIN_MATCHED * count:
        raise _differs(stage, f"only {matched} of {count} boxes are the same")


def _differs(stage: str, how: str) -> ModelError:
    return ModelError(f"we do not reproduce its {stage}: on a photograph, {how}")
