"""MMDetection checkpoints give the answers that `references/record_mmdetection.py` recorded."""

from functools import cache

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import frcnn
from frcnn.model.imaging.transform import plan_resize, to_input
from frcnn.model.spec import Pixels, Resize
from frcnn.weights.importers.mmdetection_config import settings_of_config
from tests.references.families import SPECS
from tests.references.seeded import replayed
from tests.support import CAT, COFFEE, ROOT, assert_same_detections, rows_of

RECORDINGS = CAFFE, RESNEXT = sorted((ROOT / "tests/references/mmdetection").glob("*.json"))
recorded = cache(replayed)
VERSION_2_INPUT = """
norm = dict(mean=[103.53, 116.28, 123.675], std=[1, 1, 1], to_rgb=False)
steps = [dict(type='Resize', keep_ratio=True), dict(type='RandomFlip'),
         dict(type='Normalize', **norm), dict(type='Pad', size_divisor=32)]
data = dict(test=dict(pipeline=[
    dict(type='MultiScaleFlipAug', img_scale=(333, 203), flip=False, transforms=steps)]))
test_dataloader = dict()
never = exit('the config ran')
"""


@pytest.mark.parametrize("case", RECORDINGS, ids=lambda path: path.stem)
def test_a_checkpoint_brings_its_config_and_its_classes(case, tmp_path):
    recording, tensors = recorded(case)
    meta = {"cfg": recording["config"], "dataset_meta": {"classes": tuple("abcde")}}
    torch.save({"state_dict": tensors, "meta": meta}, path := tmp_path / "epoch_12.pth")
    detector = frcnn.load(path, device="cpu", engine="torch")
    for photo in (CAT, COFFEE):
        result = detector.detect(photo, score_threshold=0.05)
        assert_same_detections(rows_of(result), recording["found"][photo.name])
    assert (detector.assumed, detector.spec.classes[0].name) == ((), "a")


def test_version_2_states_the_input_in_its_pipeline_and_none_of_it_runs():
    config = recorded(CAFFE)[0]["config"]
    older = config.replace("data_preprocessor=", "unused=") + VERSION_2_INPUT
    assert settings_of_config(older) == settings_of_config(config)


@pytest.mark.parametrize(
    ("old", "new"), [("'nms'", "'soft_nms'"), ("keep_ratio=True", "keep_ratio=False")]
)
def test_a_setting_that_would_change_the_answers_is_refused(old, new):
    with pytest.raises(frcnn.ModelError, match="not supported"):
        settings_of_config(recorded(CAFFE)[0]["config"].replace(old, new))


@pytest.mark.parametrize("size", [(500, 375), (71, 53), (406, 609)])
def test_resizing_is_opencvs_in_8_bits(size):
    resize = Resize(short_side=203, long_side=333, method="mmcv", pad_multiple=1)
    raw = {"resize": resize, "pixels": Pixels(mean=(0, 0, 0), std=(1, 1, 1))}
    image = Image.open(CAT).resize(size)
    info = plan_resize(image.height, image.width, resize)
    ours = to_input(image, info, SPECS["detectron2"].model_copy(update=raw))[0].permute(1, 2, 0)
    np.testing.assert_array_equal(ours, cv2.resize(np.array(image), info.input_size[::-1]))
