"""The built-in model, through the Python interface."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

import frcnn
from frcnn.model.imaging.tiles import plan_tiles
from tests.support import ASTRONAUT, CAT, COFFEE, PHOTOS, assert_same_objects, encoded

# Model-labelled, by looking at the photographs.
OBJECTS = [
    (ASTRONAUT, "person", 1, (20, 15, 365, 512)),
    (CAT, "cat", 17, (0, 0, 420, 300)),
    (COFFEE, "cup", 47, (170, 18, 411, 305)),
]


@pytest.mark.parametrize(("photo", "label", "class_id", "box"), OBJECTS)
def test_it_finds_what_is_in_the_examples(detector, photo, label, class_id, box):
    best = detector.detect(photo, labels=[label]).detections[0]
    assert best.class_id == class_id
    assert box_iou(torch.tensor([best.box.corners]), torch.tensor([box])) > 0.75


@pytest.mark.parametrize("scale", [0.75, 2, 7])
@pytest.mark.parametrize("photo", [ASTRONAUT, COFFEE])
def test_a_scaled_photograph_gives_scaled_boxes(detector, photo, scale):
    with Image.open(photo) as image:
        size = (round(image.width * scale), round(image.height * scale))
        result = detector.detect(encoded(image.resize(size), "JPEG", quality=95))
    assert (result.image.width, result.image.height) == size
    assert_same_objects(result, detector.detect(photo), scale)


def test_the_default_path_finds_what_plain_fp32_finds(detector):
    reference = frcnn.load("resnet50-lite", device="cpu", engine="torch", precision="fp32")
    for photo in (ASTRONAUT, COFFEE):
        assert_same_objects(detector.detect(photo), reference.detect(photo))


@pytest.mark.parametrize("size", [(1, 1), (2000, 1), (1, 2000), (640, 480)])
@pytest.mark.parametrize("colour", ["white", "black"])
def test_blank_and_degenerate_images_give_an_empty_list(detector, size, colour):
    assert detector.detect(Image.new("RGB", size, colour)).detections == []


def test_results_are_sorted_inside_the_image_and_marked_when_cut(detector):
    everything = detector.detect(
        COFFEE, score_threshold=1e-4, max_detections=10_000, proposals=True
    )
    scores = [d.score for d in everything.detections]
    assert len(scores) > 100
    assert scores == sorted(scores, reverse=True)
    for found in (*everything.detections, *everything.proposals):
        assert 0 <= found.box.xmin <= found.box.xmax <= 600
        assert 0 <= found.box.ymin <= found.box.ymax <= 400
    for limit, truncated in ((100, True), (len(scores), False)):
        result = detector.detect(COFFEE, score_threshold=1e-4, max_detections=limit)
        assert (result.detections, result.truncated) == (everything.detections[:limit], truncated)


def test_threads_each_get_their_own_answer(detector):
    jobs = [(photo, threshold) for photo in PHOTOS for threshold in (0.05, 0.5)]
    alone = [detector.detect(photo, score_threshold=threshold) for photo, threshold in jobs]
    with ThreadPoolExecutor(3) as threads:
        together = threads.map(lambda job: detector.detect(job[0], score_threshold=job[1]), jobs)
    assert list(together) == alone


def test_tiles_find_a_small_object_once_in_image_pixels(detector):
    canvas = Image.new("RGB", (3000, 640), "grey")
    with Image.open(ASTRONAUT) as astronaut:
        canvas.paste(astronaut.resize((128, 128)), (1480, 300))
    (person,) = detector.detect(canvas, tile=640, labels=["person"]).detections
    assert person.box.corners == pytest.approx((1485, 304, 1571, 428), abs=15)


def test_tiles_do_not_cut_a_large_object_up(detector):
    (whole,) = detector.detect(ASTRONAUT, labels=["person"]).detections
    tiled = detector.detect(ASTRONAUT, tile=320, labels=["person"], score_threshold=0.6)
    assert tiled.detections == [whole]


def test_tiles_cover_the_image_up_to_a_limit():
    covered = torch.zeros(700, 1900, dtype=torch.bool)
    for left, top, right, bottom in plan_tiles(700, 1900, 512):
        assert (right - left, bottom - top) == (512, 512)
        covered[top:bottom, left:right] = True
    assert covered.all()
    assert plan_tiles(300, 512, 512) == []
    with pytest.raises(frcnn.OptionError, match="over the limit of 100"):
        plan_tiles(4000, 4000, 256)
    assert len(plan_tiles(11_000, 11_000, 640, max_tiles=1000)) == 529
