"""The model files of earlier releases give the boxes that those releases gave."""

import json

import pytest

import frcnn
from tests.support import PHOTOS, VERSION_1, assert_same_detections, rows_of

# The best 30 boxes that commit 22173f0 gave in fp32, at a short side of 320, by format version.
ANSWERS = json.loads(VERSION_1.with_name("answers.json").read_text())


@pytest.mark.parametrize(("version", "model"), [("1", VERSION_1), ("2", "resnet50-lite")])
def test_a_released_file_gives_its_old_boxes_in_fp32(version, model):
    detector = frcnn.load(model, device="cpu", engine="torch", short_side=320)
    for photo in PHOTOS:
        result = detector.detect(photo, score_threshold=0.05, max_detections=30)
        assert_same_detections(rows_of(result), ANSWERS[version][photo.name], at_least=1)
