"""The config of MMDetection 2 or 3, as fields of our spec."""

from collections.abc import Iterator
from typing import Any

from frcnn.model.errors import ModelError
from frcnn.weights.documents import flattened
from frcnn.weights.importers.detectron2_config import STRIDE_FIELD
from frcnn.weights.readers.python_config import read_assignments

ANCHORS, HEAD = "rpn_head.anchor_generator", "roi_head.bbox_head"
POOLER, CODERS = "roi_head.bbox_roi_extractor", ("rpn_head.bbox_coder", f"{HEAD}.bbox_coder")
STRIDES = [4, 8, 16, 32, 64]
SUPPORTED: dict[str, list[Any]] = {
    "type": ["FasterRCNN", "MaskRCNN"],
    "backbone.type": ["ResNet", "ResNeXt"],
    "backbone.strides": [[1, 2, 2, 2]],
    "backbone.dilations": [[1, 1, 1, 1]],
    "neck.type": ["FPN"],
    "neck.upsample_cfg.mode": ["nearest"],
    "rpn_head.type": ["RPNHead"],
    "rpn_head.loss_cls.use_sigmoid": [True],
    f"{ANCHORS}.type": ["AnchorGenerator"],
    f"{ANCHORS}.strides": [STRIDES],
    f"{ANCHORS}.scale_major": [True],
    "roi_head.type": ["StandardRoIHead"],
    f"{POOLER}.type": ["SingleRoIExtractor"],
    f"{POOLER}.featmap_strides": [STRIDES[:4]],
    f"{POOLER}.roi_layer.type": ["RoIAlign"],
    f"{POOLER}.roi_layer.pool_mode": ["avg"],
    f"{HEAD}.type": ["Shared2FCBBoxHead", "Shared4Conv1FCBBoxHead", "ConvFCBBoxHead"],
    f"{HEAD}.cls_predictor_cfg.type": ["Linear"],
    f"{HEAD}.loss_cls.type": ["CrossEntropyLoss"],
    f"{HEAD}.loss_cls.use_sigmoid": [False],
    **{f"{coder}.type": ["DeltaXYWHBBoxCoder"] for coder in CODERS},
    **{f"{coder}.target_means": [[0, 0, 0, 0]] for coder in CODERS},
    **{f"{coder}.clip_border": [True] for coder in CODERS},
    **{f"test_cfg.{stage}.nms.type": ["nms"] for stage in ("rpn", "rcnn")},
    "data_preprocessor.pad_value": [0],
}
"""Settings that change the answers, and that no tensor would give away."""
UNSUPPORTED_PARTS = ("conv_cfg", "act_cfg", "eps", "centers", "class_agnostic", "add_ctr_clamp")
"""Keys that must not be set, wherever in the model they are."""
PASSIVE_STEPS = {
    *("LoadImageFromFile", "LoadAnnotations", "PackDetInputs", "MultiScaleFlipAug", "RandomFlip"),
    *("ImageToTensor", "DefaultFormatBundle", "Collect"),
}


def settings_of_config(text: str) -> dict[str, Any]:
    """Give the dotted fields of a spec."""
    config = read_assignments(text)
    if "_base_" in config or "model" not in config:
        raise ModelError("its config is not whole; give --config the one in the run's work_dir")
    # Early releases of version 2 keep `test_cfg` beside the model.
    model = dict(flattened({"test_cfg": config.get("test_cfg")} | config["model"]))
    for key, value in model.items():
        is_forbidden = value and set(key.split(".")) & set(UNSUPPORTED_PARTS)
        if is_forbidden or value not in SUPPORTED.get(key, [value]):
            raise ModelError(f"its config sets model.{key} to {value}, which is not supported")

    def first(*keys: str) -> Any:
        return next((model[key] for key in keys if key in model), None)

    bases, rpn, layer = model.get(f"{ANCHORS}.base_sizes") or STRIDES, "test_cfg.rpn", "roi_layer"
    return _input_settings(config) | {
        STRIDE_FIELD: model.get("backbone.style") == "caffe",
        "anchors.sizes": [[base * scale for scale in model[f"{ANCHORS}.scales"]] for base in bases],
        "anchors.ratios": model[f"{ANCHORS}.ratios"],
        "anchors.offset": _centre_offset(model.get(f"{ANCHORS}.center_offset", 0), bases),
        "proposals.pre_nms": first(f"{rpn}.nms_pre"),
        "proposals.post_nms": first(f"{rpn}.max_per_img", f"{rpn}.nms_post"),
        "proposals.iou_threshold": first(f"{rpn}.nms.iou_threshold", f"{rpn}.nms_thr"),
        "proposals.min_input_size": max(0, model.get(f"{rpn}.min_bbox_size", 0)) + 1e-6,
        "proposals.delta_weights": _inverses(first(f"{CODERS[0]}.target_stds")),
        "pooling.samples": first(
            f"{POOLER}.{layer}.sampling_ratio", f"{POOLER}.{layer}.sample_num"
        ),
        "pooling.aligned": first(f"{POOLER}.{layer}.aligned"),
        # Boxes of this size or twice it read stride 4, which is a quarter of the canonical 16.
        "pooling.canonical_side": 4 * model.get(f"{POOLER}.finest_scale", 56),
        "postprocess.delta_weights": _inverses(first(f"{CODERS[1]}.target_stds")),
        "postprocess.iou_threshold": first(
            "test_cfg.rcnn.nms.iou_threshold", "test_cfg.rcnn.nms.iou_thr"
        ),
    }


def _centre_offset(offset: float, bases: list[int]) -> float:
    """MMDetection measures it in base sizes, and we in strides."""
    if offset and bases != STRIDES:
        raise ModelError("its config sets center_offset with base_sizes, which is not supported")
    return offset


def _inverses(stds: list[float] | None) -> list[float] | None:
    return stds and [1 / std for std in stds]


def _input_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Version 3 normalises and pads in the model, and version 2 in the test pipeline."""
    dataset = config.get("test_dataloader", {}).get("dataset") or config["data"]["test"]
    settings = dict(config["model"].get("data_preprocessor", {}))
    for step in _steps(dataset["pipeline"]):
        is_known = step["type"] in {*PASSIVE_STEPS, "Resize", "Normalize", "Pad"}
        stretches = step["type"] == "Resize" and not step.get("keep_ratio")
        resamples = step.get("backend", "cv2") != "cv2" or "interpolation" in step
        if not is_known or stretches or resamples or step.get("size") or step.get("flip"):
            raise ModelError(f"its test pipeline has the step {step}, which is not supported")
        settings |= {"to_rgb": True} | step if step["type"] == "Normalize" else step
    scale = settings.get("scale") or settings["img_scale"]
    (scale,) = scale if isinstance(scale[0], list) else [scale]
    is_rgb = any(settings.get(key) for key in ("to_rgb", "bgr_to_rgb", "rgb_to_bgr"))
    return {
        "resize.short_side": min(scale),
        "resize.long_side": max(scale),
        "resize.pad_multiple": settings.get("size_divisor") or settings.get("pad_size_divisor", 1),
        "pixels.order": "rgb" if is_rgb else "bgr",
        "pixels.mean": settings["mean"],
        "pixels.std": settings["std"],
    }


def _steps(pipeline: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for step in pipeline:
        yield step
        yield from _steps(step.get("transforms", []))
