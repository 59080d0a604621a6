"""The `config.yaml` that a Detectron2 LazyConfig run saves, under the keys of the older format."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from frcnn.model.errors import ModelError

RPN, HEADS = "model.proposal_generator", "model.roi_heads"
KEYS = {
    "model.pixel_mean": "MODEL.PIXEL_MEAN",
    "model.pixel_std": "MODEL.PIXEL_STD",
    "model.input_format": "INPUT.FORMAT",
    "dataloader.test.mapper.image_format": "INPUT.FORMAT",  # This one decides, where both are set.
    "model.backbone.fuse_type": "MODEL.FPN.FUSE_TYPE",
    "model.backbone.bottom_up.stages.stride_in_1x1": "MODEL.RESNETS.STRIDE_IN_1X1",
    f"{RPN}.in_features": "MODEL.RPN.IN_FEATURES",
    f"{RPN}.anchor_generator.sizes": "MODEL.ANCHOR_GENERATOR.SIZES",
    f"{RPN}.anchor_generator.aspect_ratios": "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS",
    f"{RPN}.anchor_generator.offset": "MODEL.ANCHOR_GENERATOR.OFFSET",
    f"{RPN}.pre_nms_topk": "MODEL.RPN.PRE_NMS_TOPK_TEST",
    f"{RPN}.post_nms_topk": "MODEL.RPN.POST_NMS_TOPK_TEST",
    f"{RPN}.nms_thresh": "MODEL.RPN.NMS_THRESH",
    f"{RPN}.min_box_size": "MODEL.PROPOSAL_GENERATOR.MIN_SIZE",
    f"{RPN}.box2box_transform.weights": "MODEL.RPN.BBOX_REG_WEIGHTS",
    f"{HEADS}.box_in_features": "MODEL.ROI_HEADS.IN_FEATURES",
    f"{HEADS}.box_pooler.pooler_type": "MODEL.ROI_BOX_HEAD.POOLER_TYPE",
    f"{HEADS}.box_pooler.sampling_ratio": "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO",
    f"{HEADS}.box_predictor.box2box_transform.weights": "MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS",
    f"{HEADS}.box_predictor.test_nms_thresh": "MODEL.ROI_HEADS.NMS_THRESH_TEST",
    f"{HEADS}.box_predictor.use_sigmoid_ce": "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE",
}
CLASS_DEFAULTS = {"MODEL.RESNETS.STRIDE_IN_1X1": False, "MODEL.ANCHOR_GENERATOR.OFFSET": 0.5}
"""Where the classes' own defaults, which a LazyConfig gets, differ from the older format's."""
FIXED = {
    f"{RPN}.anchor_generator.strides": [4, 8, 16, 32, 64],
    f"{HEADS}.box_pooler.scales": [1 / 4, 1 / 8, 1 / 16, 1 / 32],
    f"{HEADS}.box_pooler.canonical_box_size": 224,
    f"{HEADS}.box_pooler.canonical_level": 4,
    "model.backbone.bottom_up.stages.dilation": 1,
}


def as_yacs(lazy: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Translate a config that has dotted keys. Raise for what the older format cannot say."""
    for key in lazy:
        is_class = key.startswith("model.") and key.endswith("._target_")
        is_foreign = is_class and not str(lazy[key]).startswith(("detectron2.", "fvcore."))
        if is_foreign or (key in FIXED and _resolved(lazy, key) != FIXED[key]):
            raise ModelError(f"{path} sets {key} to {lazy[key]}, which is not supported")
    config: dict[str, Any] = dict(CLASS_DEFAULTS)
    config |= {old: _resolved(lazy, key) for key, old in KEYS.items() if key in lazy}
    for key in ("MODEL.RPN.PRE_NMS_TOPK_TEST", "MODEL.RPN.POST_NMS_TOPK_TEST"):
        _, config[key] = config[key]  # The first is for training.

    match _resolved(lazy, "dataloader.test.mapper.augmentations"):
        case []:
            return config | {"INPUT.MIN_SIZE_TEST": 0}
        case [{"short_edge_length": str(short), "max_size": str(long)}]:
            return config | {"INPUT.MIN_SIZE_TEST": int(short), "INPUT.MAX_SIZE_TEST": int(long)}
    raise ModelError(f"{path} is not supported unless it tests with one ResizeShortestEdge")


def _resolved(lazy: Mapping[str, Any], key: str) -> Any:
    """Follow a reference, as `${..name}`. Each leading dot goes up one level from the key."""
    value = lazy.get(key)
    if not (reference := re.fullmatch(r"\$\{(\.*)(.+)\}", str(value))):
        return value
    dots, target = reference.groups()
    parents = key.split(".")[: -len(dots)] if dots else []
    return _resolved(lazy, ".".join([*parents, target]))
