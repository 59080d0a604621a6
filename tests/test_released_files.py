"""The model files of earlier releases give the boxes that those releases gave."""

import json

import pytest

import frcnn
from frcnn.model.networks.network import load_network
from frcnn.weights.loading import load_model
from frcnn.weights.modelfile import FORMAT_VERSION
from tests.references.record_format import OPTIONS, SETTINGS
from tests.support import FORMATS, PHOTOS, assert_same_detections, rows_of


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_file_gives_its_old_boxes_in_fp32(version, released):
    answers = json.loads((FORMATS / f"version-{version}.json").read_text())
    detector = frcnn.load(released(version), **SETTINGS)
    for photo in PHOTOS:
        rows = rows_of(detector.detect(photo, **OPTIONS))
        assert_same_detections(rows, answers[photo.name], at_least=5)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_files_ranges_still_name_its_layers(version, released):
    model = load_model(released(version))
    layers = {name.removesuffix(":output") for name in model.ranges}
    assert len(layers) > 70
    assert layers <= dict(load_network(model).named_modules()).keys()
