"""Run Detectron2 itself on seeded weights, and record what it finds in detectron2/*.json.

    python -m tests.references.record_detectron2 [FOLDER]

It needs Detectron2 and not frcnn. With FOLDER, it also saves each model's real checkpoint there.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from detectron2 import __version__, model_zoo
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import LazyConfig
from detectron2.engine import DefaultPredictor
from PIL import Image

from tests.references.seeded import seed, tune
from tests.support import CAT, PHOTOS

CASES = {
    "zoo": {},
    "custom": {
        "MODEL.ROI_HEADS.NUM_CLASSES": 5,
        "MODEL.RESNETS.DEPTH": 18,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 64,
        "MODEL.PIXEL_MEAN": [123.675, 116.28, 103.53],
        "MODEL.PIXEL_STD": [58.395, 57.12, 57.375],
        "INPUT.FORMAT": "RGB",
        "INPUT.MIN_SIZE_TEST": 416,
        "INPUT.MAX_SIZE_TEST": 600,
        "MODEL.ANCHOR_GENERATOR.SIZES": [[24, 40], [56, 80], [112, 150], [200, 260], [330, 420]],
        "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS": [[0.33, 1.5]],
        "MODEL.ANCHOR_GENERATOR.OFFSET": 0.5,
        "MODEL.FPN.NORM": "BN",
        "MODEL.RPN.CONV_DIMS": [-1, -1],
        "MODEL.RPN.POST_NMS_TOPK_TEST": 300,
        "MODEL.ROI_BOX_HEAD.NUM_CONV": 2,
        "MODEL.ROI_BOX_HEAD.NUM_FC": 1,
        "MODEL.ROI_BOX_HEAD.NORM": "BN",
        "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": True,
        "MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIAlign",
        "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO": 2,
        "MODEL.ROI_HEADS.NMS_THRESH_TEST": 0.4,
    },
}


def predict(predictor, photo):
    found = predictor(np.array(Image.open(photo))[:, :, ::-1].copy())["instances"]
    columns = [found.pred_classes[:, None], found.scores[:, None], found.pred_boxes.tensor]
    return torch.cat(columns, 1).double().round(decimals=5).tolist()


def record(case, changes):
    config = model_zoo.get_config("COCO-Detection/faster_rcnn_R_50_FPN_3x.yaml")
    settings = changes | {"MODEL.DEVICE": "cpu", "MODEL.WEIGHTS": ""}
    config.merge_from_list([part for pair in settings.items() for part in pair])
    predictor = DefaultPredictor(config)
    model = seed(predictor.model)
    tuning = tune(model, lambda: predict(predictor, CAT), background=-1)
    recording = {
        "detectron2": __version__,
        "changes": changes,
        "shapes": {k: v.shape for k, v in model.state_dict().items() if v.is_floating_point()},
        "tuning": tuning,
        "found": {photo.name: predict(predictor, photo) for photo in PHOTOS},
    }
    (Path(__file__).parent / "detectron2" / f"{case}.json").write_text(json.dumps(recording) + "\n")
    for folder in (Path(argument) / case for argument in sys.argv[1:]):
        folder.mkdir(parents=True, exist_ok=True)
        DetectionCheckpointer(model, str(folder)).save("model_final", iteration=1)
        (folder / "config.yaml").write_text(config.dump())


def record_lazy_config():
    """Save the settings of the custom case as a LazyConfig run does."""
    custom = {key.rpartition(".")[2]: value for key, value in CASES["custom"].items()}
    zoo = model_zoo.get_config("COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.py")
    model, loader = zoo.model, zoo.dataloader
    model.update(pixel_mean=custom["PIXEL_MEAN"], pixel_std=custom["PIXEL_STD"], input_format="RGB")
    loader.train.mapper.image_format = "${model.input_format}"
    loader.test.mapper.augmentations[0].update(short_edge_length=416, max_size=600)
    model.proposal_generator.post_nms_topk = [1000, 300]
    model.proposal_generator.anchor_generator.update(
        sizes=custom["SIZES"], aspect_ratios=custom["ASPECT_RATIOS"][0], offset=0.5
    )
    model.roi_heads.box_pooler.update(pooler_type="ROIAlign", sampling_ratio=2)
    model.roi_heads.box_predictor.test_nms_thresh = 0.4
    del zoo["optimizer"], zoo["lr_multiplier"], zoo["train"]
    LazyConfig.save(zoo, str(Path(__file__).parent / "detectron2" / "lazy.yaml"))


if __name__ == "__main__":
    record_lazy_config()
    for case, changes in CASES.items():
        record(case, changes)
