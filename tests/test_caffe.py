"""`.caffemodel` files give the answers of OpenCV's Caffe runner."""

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import frcnn
from frcnn.model.imaging.transform import plan_resize, to_input
from frcnn.model.networks.network import load_network
from frcnn.weights.importers.caffe import import_caffe
from frcnn.weights.loading import load_model
from tests.references.caffe_models import MEANS, CaffeNet
from tests.support import CAT, COFFEE, assert_same_detections, rows_of

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture(scope="module", params=["zf", "vgg16"])
def classic(request, tmp_path_factory):
    reference = CaffeNet(request.param).tuned()
    path = tmp_path_factory.mktemp("caffe") / f"{request.param}.caffemodel"
    path.write_bytes(reference.caffemodel())
    return reference, path


@pytest.mark.parametrize(("engine", "photo"), [("torch", COFFEE), ("openvino", CAT)])
def test_detections_and_proposals_agree(classic, engine, photo):
    reference, path = classic
    detector = frcnn.load(path, device="cpu", engine=engine, precision="fp32")
    result = detector.detect(photo, score_threshold=0.05, max_detections=1000, proposals=True)
    detections, proposals = reference.predict(photo, 0.05)
    assert_same_detections(rows_of(result), detections)
    boxes = np.array([proposal.box.corners for proposal in result.proposals])
    assert boxes.shape == proposals.shape == (300, 4)
    assert np.abs(boxes[:, None] - proposals).max(2).min(1).max() < 0.5
    assert detector.spec.classes[11].name == "dog"


def test_800_by_600_gives_a_50_by_38_map(classic):
    model = load_model(classic[1])
    with torch.device("meta"):
        trunk = load_network(model).trunk.to("meta")
        objectness, deltas, features = trunk(torch.zeros(1, 3, 600, 800)).values()
    vgg = model.spec.architecture.backbone == "vgg16"
    cells = (1, 38, 50) if vgg else (1, 39, 51)  # ZF's padded pooling adds a cell.
    assert (objectness.shape, deltas.shape) == ((*cells, 9), (*cells, 36))
    assert features.shape == (*cells, 512 if vgg else 256)
    assert trunk.rpn.scores.out_channels == 18
    assert model.spec.pooling.size == (7 if vgg else 6)
    kinds = [type(layer).__name__ for layer in trunk.backbone.layers]
    counts = [kinds.count(kind) for kind in ("Conv2d", "ReLU", "MaxPool2d")]
    assert counts == ([13, 13, 4] if vgg else [5, 5, 2])


@pytest.mark.parametrize("size", [(500, 375), (333, 500), (1999, 1201), (2500, 707), (71, 53)])
def test_resizing_is_opencvs(classic, size):
    spec, image = load_model(classic[1]).spec, Image.open(CAT).resize(size)
    info = plan_resize(image.height, image.width, spec.resize)
    pixels = (np.array(image)[:, :, ::-1] - MEANS).astype(np.float32)
    expected = cv2.resize(pixels, None, fx=info.scale, fy=info.scale)
    np.testing.assert_allclose(to_input(image, info, spec)[0].permute(1, 2, 0), expected, atol=0.05)


def test_another_backbone_is_refused():
    with pytest.raises(frcnn.ModelError, match="neither VGG16 nor ZF"):
        import_caffe("cnn_m", {"conv1.weight": torch.zeros(96, 3, 7, 7)})
