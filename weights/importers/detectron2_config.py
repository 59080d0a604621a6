"""Detectron2's YAML config files, as fields of our spec."""

import ast
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from frcnn.model.errors import ModelError
from frcnn.weights.documents import flattened, read_document
from frcnn.weights.importers.detectron2_lazy import as_yacs
from frcnn.weights.overrides import is_rgb_mean

STRIDE_FIELD = "architecture.resnet.stride_in_1x1"
LEVELS = 5
STANDARD_BASE = "Base-RCNN-FPN.yaml"
"""Its values are the importer's defaults, so a config that builds on it needs no copy of it."""

FIELDS = {
    "INPUT.MIN_SIZE_TEST": "resize.short_side",
    "INPUT.MAX_SIZE_TEST": "resize.long_side",
    "MODEL.PIXEL_MEAN": "pixels.mean",
    "MODEL.PIXEL_STD": "pixels.std",
    "MODEL.RESNETS.STRIDE_IN_1X1": STRIDE_FIELD,
    "MODEL.ANCHOR_GENERATOR.OFFSET": "anchors.offset",
    "MODEL.RPN.PRE_NMS_TOPK_TEST": "proposals.pre_nms",
    "MODEL.RPN.POST_NMS_TOPK_TEST": "proposals.post_nms",
    "MODEL.RPN.NMS_THRESH": "proposals.iou_threshold",
    "MODEL.RPN.BBOX_REG_WEIGHTS": "proposals.delta_weights",
    "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO": "pooling.samples",
    "MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS": "postprocess.delta_weights",
    "MODEL.ROI_HEADS.NMS_THRESH_TEST": "postprocess.iou_threshold",
}
DEFAULTS = {
    "MODEL.PIXEL_STD": [1, 1, 1],
    "MODEL.RESNETS.STRIDE_IN_1X1": True,
    "MODEL.PIXEL_MEAN": [103.53, 116.28, 123.675],
    "INPUT.MIN_SIZE_TEST": 800,
    "INPUT.MAX_SIZE_TEST": 1333,
    "INPUT.FORMAT": "BGR",
    "MODEL.ANCHOR_GENERATOR.SIZES": [[32], [64], [128], [256], [512]],
    "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS": [[0.5, 1, 2]],
    "MODEL.PROPOSAL_GENERATOR.MIN_SIZE": 0,
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIAlignV2",
}
UNRESIZED = {"resize.short_side": 4096, "resize.long_side": 4096, "resize.enlarge": False}
"""A size of 0 turns the resize off. Only an image that would take many gigabytes is shrunk."""
POOLERS: dict[str, dict[str, Any]] = {
    "ROIAlignV2": {"pooling.aligned": True},
    "ROIAlign": {"pooling.aligned": False},
    "ROIPool": {"pooling.method": "max"},
}
SUPPORTED: dict[str, list[Any]] = {
    "MODEL.BACKBONE.NAME": ["build_resnet_fpn_backbone"],
    "MODEL.FPN.FUSE_TYPE": ["sum"],
    "MODEL.RESNETS.RES5_DILATION": [1],
    "MODEL.RPN.IN_FEATURES": [["p2", "p3", "p4", "p5", "p6"]],
    "MODEL.ROI_HEADS.IN_FEATURES": [["p2", "p3", "p4", "p5"]],
    "MODEL.ROI_HEADS.NAME": ["StandardROIHeads"],
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": [False],
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": list(POOLERS),
    "INPUT.FORMAT": ["BGR", "RGB"],
}
"""Settings that change the answers, and that no tensor would give away."""


def settings_of_config(path: Path) -> dict[str, Any]:
    """Dotted fields of a spec."""
    written = _read(path)
    if "model._target_" in written:
        written = as_yacs(written, path)
    if not any(key.startswith(("MODEL.", "_BASE_")) for key in written):
        raise ModelError(
            f"{path} is not a Detectron2 YAML config; name the right one with --config"
        )
    config: dict[str, Any] = DEFAULTS | written
    for key, allowed in SUPPORTED.items():
        if key in config and config[key] not in allowed:
            raise ModelError(f"{path} sets {key} to {config[key]}, which is not supported")
    sizes, ratios = (_by_level(config, key) for key in ("SIZES", "ASPECT_RATIOS"))
    if "INPUT.FORMAT" not in written and is_rgb_mean(config["MODEL.PIXEL_MEAN"]):
        raise ModelError(f"{path} has an RGB mean, but no INPUT.FORMAT; set it to RGB or BGR")
    return {
        **{field: config.get(key) for key, field in FIELDS.items()},
        **POOLERS[config["MODEL.ROI_BOX_HEAD.POOLER_TYPE"]],
        "pixels.order": config["INPUT.FORMAT"].lower(),
        "anchors.sizes": sizes,
        "anchors.ratios": ratios[0] if all(level == ratios[0] for level in ratios) else ratios,
        "proposals.min_input_size": config["MODEL.PROPOSAL_GENERATOR.MIN_SIZE"] + 1e-6,
        **(UNRESIZED if config["INPUT.MIN_SIZE_TEST"] == 0 else {}),
    }


def _read(path: Path) -> dict[str, Any]:
    # The base loader builds nothing but strings, lists and mappings, whatever tags the file has.
    config = {
        key: _literal(value) for key, value in flattened(read_document(path, yaml.BaseLoader))
    }
    if "_BASE_" not in config:
        return config
    base = path.parent / config["_BASE_"]
    return config if base.name == STANDARD_BASE and not base.exists() else _read(base) | config


def _literal(value: Any) -> Any:
    """Numbers, booleans and tuples, which Detectron2 writes as Python does."""
    if isinstance(value, str):
        with suppress(ValueError, SyntaxError):
            value = ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    return [_literal(item) for item in value] if isinstance(value, list | tuple) else value


def _by_level(config: dict[str, Any], key: str) -> list[list[float]]:
    """One list, bare or nested, stands for every level."""
    values = config[f"MODEL.ANCHOR_GENERATOR.{key}"]
    levels: list[list[float]] = values if isinstance(values[0], list) else [values]
    return levels * LEVELS if len(levels) == 1 else levels
