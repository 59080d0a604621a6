"""torchvision checkpoints give torchvision's answers."""

import pytest
import torch
from torchvision.models import detection
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import frcnn
from frcnn.model.labels.standard import COCO_90
from frcnn.weights.catalogue import CATALOGUE
from frcnn.weights.download import Download, sha256_of
from frcnn.weights.loading import load_model
from tests.references.torchvision_models import build, predict, seeded
from tests.support import ASTRONAUT, CAT, COFFEE, assert_same_detections, rows_of

pytestmark = pytest.mark.usefixtures("empty_cache")
OFFICIAL = [name for name, entry in CATALOGUE.items() if entry.builder]
SMALL = {"min_size": 256, "max_size": 400}


def ours(detector, photo):
    return rows_of(detector.detect(photo, score_threshold=0.05))


@pytest.mark.parametrize("name", OFFICIAL)
def test_catalogue_models_agree_with_torchvision_on_both_engines(name, tmp_path, monkeypatch):
    entry = CATALOGUE[name]
    reference = build(entry.builder, num_classes=91, rpn_post_nms_top_n_test=150, **SMALL)
    for module in reference.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eps = max(entry.batch_norm_epsilon, 1e-30)  # torch 2.11 refuses 0 here.
    unused = [slot for slot, label in enumerate(COCO_90, 1) if label == "N/A"]
    reference.roi_heads.box_predictor.cls_score.bias[unused] = -50
    # The seeded file takes the official one's place in the cache.
    torch.save(reference.state_dict(), path := tmp_path / "seeded.pth")
    download = Download(entry.download.url, sha256_of(path), entry.download.file_name)
    download.path.parent.mkdir(parents=True)
    path.rename(download.path)
    monkeypatch.setitem(CATALOGUE, name, type(entry)(**vars(entry) | {"download": download}))

    with torch.device("meta"):
        stock = getattr(detection, entry.builder)(weights=None, weights_backbone=None)
    spec, transform = load_model(name).spec, stock.transform
    assert (spec.resize.short_side,) == transform.min_size
    assert spec.resize.long_side == transform.max_size
    assert spec.proposals.post_nms == stock.eval().rpn.post_nms_top_n()

    # With those three checked, the answers are compared at a size that costs far less.
    (small := tmp_path / "small.yaml").write_text(
        "resize: {short_side: 256, long_side: 400}\nproposals: {post_nms: 150}"
    )
    for engine, photo in (("torch", COFFEE), ("openvino", CAT)):
        detector = frcnn.load(name, device="cpu", engine=engine, precision="fp32", spec=small)
        assert_same_detections(ours(detector, photo), predict(reference, photo))
    assert (detector.name, detector.assumed) == (name, ())
    assert detector.spec.classes[17].name == "dog"


@pytest.mark.parametrize("backbone", ["resnet18", "resnet101", "resnext50_32x4d"])
def test_any_resnet_with_any_number_of_classes(backbone, tmp_path):
    body = resnet_fpn_backbone(backbone_name=backbone, weights=None)
    reference = seeded(FasterRCNN(body, num_classes=4, **SMALL))
    torch.save(reference.state_dict(), path := tmp_path / "mine.pth")
    detector = frcnn.load(path, device="cpu", engine="torch", short_side=256, long_side=400)
    assert_same_detections(ours(detector, ASTRONAUT), predict(reference, ASTRONAUT))
    assert [c.name for c in detector.spec.categories] == ["class_1", "class_2", "class_3"]


def test_a_mask_rcnn_is_served_without_its_masks(tmp_path, caplog):
    reference = build("maskrcnn_resnet50_fpn", num_classes=3, **SMALL)
    torch.save(reference.state_dict(), path := tmp_path / "tutorial.pth")
    detector = frcnn.load(path, device="cpu", engine="torch", short_side=256, long_side=400)
    reference.roi_heads.mask_roi_pool = None
    assert_same_detections(ours(detector, CAT), predict(reference, CAT))
    assert "mask head is left out" in caplog.text


def test_a_model_pickled_whole_brings_its_own_settings(tmp_path):
    anchors = AnchorGenerator(
        ((20, 30), (50, 70), (90, 120), (160, 200), (300, 400)), ((0.4, 1.3),) * 5
    )
    reference = FasterRCNN(
        resnet_fpn_backbone(backbone_name="resnet18", weights=None),
        num_classes=6,
        rpn_anchor_generator=anchors,
        image_mean=[0.5, 0.4, 0.3],
        image_std=[0.2, 0.3, 0.4],
        rpn_post_nms_top_n_test=400,
        box_nms_thresh=0.35,
        **SMALL,
    )
    torch.save(seeded(reference), path := tmp_path / "whole.pth")
    detector = frcnn.load(path, device="cpu", engine="torch")
    assert_same_detections(ours(detector, COFFEE), predict(reference, COFFEE))
    assert detector.assumed == ("classes",)
