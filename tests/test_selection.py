"""One label for each object, on regions whose scores are set by hand."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from frcnn.model.imaging.transform import plan_resize
from frcnn.model.pipeline.chain import Regions
from frcnn.model.pipeline.selection import SAME_OBJECT_IOU, Selection, select_detections
from frcnn.model.spec import Category
from frcnn.model.training.lite import lite_spec

CUP, BOWL, SPOON = range(3)
SPEC = lite_spec(Category(id=n, name=name) for n, name in enumerate(["cup", "bowl", "spoon"]))
TABLE = [
    ([100, 100, 300, 300], [0.15, 0.8, 0.05, 0]),
    ([105, 100, 305, 310], [0.3, 0.1, 0.6, 0]),
    ([150, 150, 250, 300], [0.3, 0, 0, 0.7]),
]


def detect(table, slots=(CUP, BOWL, SPOON), threshold=0.5, spec=SPEC):
    """Each row of `table` has a box, and the chances of the background and of each class."""
    boxes, chances = (torch.tensor(x, dtype=torch.float32) for x in zip(*table, strict=True))
    regions = Regions(boxes, torch.ones(len(boxes)), chances.log(), torch.zeros_like(boxes))
    selection = Selection(torch.tensor(slots), threshold, 0.5, 100)
    return select_detections(regions, plan_resize(640, 640, spec.resize), spec, selection)


def test_a_cup_is_not_a_bowl_too_but_may_hold_a_spoon():
    assert detect(TABLE).slots.tolist() == [CUP, SPOON]


def test_the_losing_label_keeps_the_chance_that_the_winner_leaves():
    found = detect(TABLE, threshold=0.15)
    assert found.slots.tolist() == [CUP, SPOON, BOWL]
    assert found.scores.tolist() == pytest.approx([0.8, 0.7, 0.2])


def test_asking_for_one_label_does_not_bring_its_loser_back():
    assert detect(TABLE, slots=[BOWL]).slots.tolist() == []


def test_a_model_without_the_rule_keeps_both_labels():
    rules = SPEC.postprocess.model_copy(update={"one_label": False})
    spec = SPEC.model_copy(update={"postprocess": rules})
    assert detect(TABLE, spec=spec).slots.tolist() == [CUP, SPOON, BOWL]


@given(st.integers(0, 2**31))
def test_no_two_labels_share_a_box_at_the_default_threshold(seed):
    generator = torch.Generator().manual_seed(seed)
    boxes = torch.tensor([0, 0, 200, 200]) + 100 * torch.rand(12, 4, generator=generator)
    chances = (3 * torch.randn(12, 4, generator=generator)).softmax(1)
    found = detect(list(zip(boxes.tolist(), chances.tolist(), strict=True)))
    assert len(found.boxes)
    assert box_iou(found.boxes, found.boxes).fill_diagonal_(0).max() <= SAME_OBJECT_IOU
