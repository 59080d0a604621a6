"""Run MMDetection itself on seeded weights, and record what it finds in mmdetection/*.json.

    python -m tests.references.record_mmdetection

It needs MMDetection 3.3 and not frcnn.
"""

import json
from pathlib import Path

import mmcv
import torch
from mmengine import Config

from tests.references.seeded import seed, tune

# tests.support needs torchvision, which MMDetection does not.
CAT, COFFEE = (Path(__file__).parents[2] / f"examples/{name}.jpg" for name in ("cat", "coffee"))
HEAD, RPN = "model.roi_head.bbox_head", "model.rpn_head"
CASES = {
    "faster-rcnn_r50-caffe_fpn_1x_coco": {},
    "faster-rcnn_x101-32x4d_fpn_1x_coco": {
        "model.backbone.depth": 50,
        f"{RPN}.anchor_generator.scales": [4, 7],
        f"{RPN}.anchor_generator.ratios": [0.4, 1.5],
        f"{RPN}.anchor_generator.center_offset": 0.5,
        f"{HEAD}.bbox_coder.target_stds": [0.05, 0.05, 0.1, 0.1],
        "model.roi_head.bbox_roi_extractor.finest_scale": 32,
        "model.test_cfg.rcnn.nms.iou_threshold": 0.4,
    },
}
SMALL = {f"{HEAD}.num_classes": 5, "model.test_cfg.rpn.max_per_img": 300}


def record(case, changes):
    version, mmcv.__version__ = mmcv.__version__, "2.1.0"  # MMDetection refuses 2.2 by its number.
    import mmdet
    from mmdet.apis import inference_detector, init_detector

    mmcv.__version__ = version

    def predict(photo):
        found = inference_detector(model, str(photo)).pred_instances
        columns = [found.labels[:, None], found.scores[:, None], found.bboxes]
        return torch.cat(columns, 1).double().round(decimals=5).tolist()

    config = Config.fromfile(Path(mmdet.__file__).parent / f".mim/configs/faster_rcnn/{case}.py")
    config.merge_from_dict(changes | SMALL)
    config.test_dataloader.dataset.pipeline[1].scale = (333, 203)
    model = seed(init_detector(config, device="cpu", palette="random"))
    # Tuned on the cat, the RPN scores much of the coffee at exactly 1, and ties have no order.
    tuning = tune(model, lambda: predict(COFFEE), background=-1)
    kept = {key: config[key] for key in ("model", "test_dataloader")}
    recording = {
        "versions": {"mmdet": mmdet.__version__, "mmcv": version},
        "config": Config(kept).pretty_text,
        "shapes": {k: v.shape for k, v in model.state_dict().items() if v.is_floating_point()},
        "tuning": tuning,
        "found": {photo.name: predict(photo) for photo in (CAT, COFFEE)},
    }
    (Path(__file__).parent / f"mmdetection/{case}.json").write_text(json.dumps(recording) + "\n")


if __name__ == "__main__":
    for case, changes in CASES.items():
        record(case, changes)
