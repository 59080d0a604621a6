"""The settings that a torchvision model was built with, as dotted fields of our spec."""

import math
from collections.abc import Mapping
from typing import Any

from frcnn.model.errors import ModelError
from frcnn.model.ops.boxes import MAX_LOG_GROWTH
from frcnn.model.pipeline.pooling import CANONICAL_LOG_STRIDE
from frcnn.weights.documents import flattened
from frcnn.weights.readers.checkpoint import Checkpoint
from frcnn.weights.readers.modules import Recorded, attributes_of

KEYWORDS = {
    "min_size": "resize.short_side",
    "max_size": "resize.long_side",
    "size_divisible": "resize.pad_multiple",
    "image_mean": "pixels.mean",
    "image_std": "pixels.std",
    "anchor_sizes": "anchors.sizes",
    "aspect_ratios": "anchors.ratios",
    "rpn_pre_nms_top_n_test": "proposals.pre_nms",
    "rpn_post_nms_top_n_test": "proposals.post_nms",
    "rpn_nms_thresh": "proposals.iou_threshold",
    "rpn_score_thresh": "proposals.min_score",
    "box_nms_thresh": "postprocess.iou_threshold",
    "bbox_reg_weights": "postprocess.delta_weights",
}
"""The field for each of the names that `FasterRCNN` and torchvision's own code give a setting."""
MOBILENET_320 = {
    "resize.short_side": 320,
    "resize.long_side": 640,
    "proposals.pre_nms": 150,
    "proposals.post_nms": 150,
}


def settings_of_arguments(checkpoint: Checkpoint, builder: str | None, maps: int) -> dict[str, Any]:
    """Read what a training script noted: Lightning's hyperparameters, or torchvision's `args`."""
    noted = checkpoint.get("hyper_parameters")
    leaves = flattened(noted) if isinstance(noted, Mapping) else ()
    keywords = {path.rpartition(".")[2]: value for path, value in leaves}
    names = (builder, checkpoint.get("args.model"), *keywords.values())
    is_320 = "fasterrcnn_mobilenet_v3_large_320_fpn" in (n for n in names if isinstance(n, str))
    return (MOBILENET_320 if is_320 else {}) | _fields(keywords, maps)


def settings_of_module(module: Recorded, maps: int, has_pyramid: bool) -> dict[str, Any]:
    """Read every setting from a module. `maps` is the number that its RPN reads."""
    parts = {path: part.attributes for path, part in module.walk()}
    transform, rpn, heads = parts["transform"], parts["rpn"], parts["roi_heads"]
    anchors, pooler = parts["rpn.anchor_generator"], parts["roi_heads.box_roi_pool"]
    rpn_coder, head_coder = attributes_of(rpn["box_coder"]), attributes_of(heads["box_coder"])
    if transform.get("fixed_size"):
        raise ModelError("transform.fixed_size is not supported")
    if not all(math.isclose(c["bbox_xform_clip"], MAX_LOG_GROWTH) for c in (rpn_coder, head_coder)):
        raise ModelError("a box coder with its own bbox_xform_clip is not supported")
    if len(set(pooler["output_size"])) != 1:
        raise ModelError("roi_heads.box_roi_pool.output_size is not supported unless it is square")

    keywords = {
        **transform,
        "anchor_sizes": anchors["sizes"],
        "aspect_ratios": anchors["aspect_ratios"][: len(anchors["sizes"])],
        "rpn_pre_nms_top_n_test": rpn["_pre_nms_top_n"]["testing"],
        "rpn_post_nms_top_n_test": rpn["_post_nms_top_n"]["testing"],
        "rpn_nms_thresh": rpn["nms_thresh"],
        "rpn_score_thresh": rpn.get("score_thresh", 0),
        "box_nms_thresh": heads["nms_thresh"],
        "bbox_reg_weights": head_coder["weights"],
    }
    octaves = CANONICAL_LOG_STRIDE - pooler.get("canonical_level", CANONICAL_LOG_STRIDE)
    return _fields(keywords, maps) | {
        "proposals.min_input_size": rpn["min_size"],
        "proposals.delta_weights": rpn_coder["weights"],
        "pooling.samples": max(0, pooler["sampling_ratio"]),
        "pooling.levels": _pooled_levels(module, pooler["featmap_names"], has_pyramid),
        "pooling.canonical_side": pooler.get("canonical_scale", 224) * 2**octaves,
    }


def _pooled_levels(module: Recorded, pooled: list[str], has_pyramid: bool) -> list[int]:
    names = ["0"]  # torchvision gives a bare tensor this name.
    for _, part in module.children["backbone"].walk():
        if returned := part.attributes.get("return_layers"):
            names = [returned[key] for key in part.children if key in returned]
    names += ["pool"] * has_pyramid
    if not (levels := [level for level, name in enumerate(names) if name in pooled]):
        raise ModelError(f"it pools from the maps {pooled}, but its backbone gives {names}")
    return levels


def _fields(keywords: Mapping[str, Any], maps: int) -> dict[str, Any]:
    fields = {
        field: value.tolist() if hasattr(value, "tolist") else value
        for keyword, field in KEYWORDS.items()
        if (value := keywords.get(keyword)) is not None
    }
    if isinstance(sides := fields.get("resize.short_side"), list | tuple):
        fields["resize.short_side"] = sides[-1]  # The others are for training.
    for field in ("pixels.mean", "pixels.std"):
        if field in fields:
            fields[field] = [255 * float(value) for value in fields[field]]
    sizes = fields.get("anchors.sizes")
    if sizes and not isinstance(sizes[0], list | tuple):
        fields["anchors.sizes"] = [sizes] if maps == 1 else [[size] for size in sizes]
    ratios = fields.get("anchors.ratios")
    if ratios and isinstance(ratios[0], list | tuple) and len(set(map(tuple, ratios))) == 1:
        fields["anchors.ratios"] = ratios[0]
    return fields
