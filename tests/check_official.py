"""Downloads torchvision's four official checkpoints, and compares our answers with its own.

Run it with `make check-official`. It is not part of `make test`.
"""

import pytest
from torchvision.models import detection

import frcnn
from frcnn.weights.catalogue import CATALOGUE
from tests.references.torchvision_models import predict
from tests.support import PHOTOS, assert_same_detections, rows_of


@pytest.mark.parametrize("name", [name for name, entry in CATALOGUE.items() if entry.builder])
def test_the_official_weights(name):
    reference = getattr(detection, CATALOGUE[name].builder)(weights="COCO_V1").eval()
    detector = frcnn.load(name, device="cpu", precision="fp32")
    for photo in PHOTOS:
        ours = rows_of(detector.detect(photo, score_threshold=0.05))
        assert_same_detections(ours, predict(reference, photo), at_least=1)
