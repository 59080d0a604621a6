"""The second look and the one label of an object, on regions whose scores are set by hand."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.models.detection._utils import BoxCoder
from torchvision.ops import box_iou

from frcnn.model.imaging.transform import plan_resize
from frcnn.model.pipeline.chain import Regions
from frcnn.model.pipeline.proposals import SPARE, Proposed
from frcnn.model.pipeline.second_look import look_again
from frcnn.model.pipeline.selection import (
    BEYOND_DOUBT,
    SAME_OBJECT_IOU,
    Selection,
    select_detections,
)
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


def test_two_objects_that_coincide_beyond_doubt_keep_their_labels():
    box = [100, 100, 300, 300]
    both = detect([(box, [0.05, 0.95, 0, 0]), (box, [0.1, 0, 0.9, 0])])
    assert both.slots.tolist() == [CUP, BOWL]


def test_a_model_without_the_rule_keeps_both_labels():
    rules = SPEC.postprocess.model_copy(update={"one_label": False})
    spec = SPEC.model_copy(update={"postprocess": rules})
    assert detect(TABLE, spec=spec).slots.tolist() == [CUP, SPOON, BOWL]


@given(st.integers(0, 2**31))
def test_no_doubtful_label_shares_a_box_at_the_default_threshold(seed):
    generator = torch.Generator().manual_seed(seed)
    boxes = torch.tensor([0, 0, 200, 200]) + 100 * torch.rand(12, 4, generator=generator)
    chances = (3 * torch.randn(12, 4, generator=generator)).softmax(1)
    found = detect(list(zip(boxes.tolist(), chances.tolist(), strict=True)))
    assert len(found.boxes)
    shared = box_iou(found.boxes, found.boxes).tril(-1) > SAME_OBJECT_IOU  # With a surer box.
    assert (found.scores[shared.any(1)] >= BEYOND_DOUBT).all()


@given(st.integers(0, 2**31))
def test_a_second_look_moves_the_likeliest_real_regions_twice_and_no_others(seed):
    torch.manual_seed(seed)
    rules = SPEC.proposals.model_copy(update={"second_look": 2})
    boxes = torch.tensor([0, 0, 200, 200]) + 100 * torch.rand(2, 4, 4)
    proposed = Proposed(boxes, torch.tensor([[1, 1, 1, SPARE], [1, 1, 1, 1]]))
    logits, deltas = torch.zeros(8, 4), torch.randn(8, 4)
    logits[:, 0] = torch.tensor([3, 1, 2, 0, 0, 3, 2, 1])
    chosen, second_deltas, seen = [1, 2, 4, 7], torch.randn(4, 4), []
    reused = {"logits": logits.clone(), "deltas": deltas.clone()}

    def judge(moved):
        seen.append(moved.flatten(0, 1))
        for output in reused.values():  # As an engine may.
            output.fill_(torch.nan)
        return {"logits": torch.ones(4, 4), "deltas": second_deltas}

    verdicts = look_again(reused, proposed, SPEC.model_copy(update={"proposals": rules}), judge)
    move = BoxCoder(SPEC.postprocess.delta_weights).decode_single
    expected = move(deltas, boxes.flatten(0, 1))
    torch.testing.assert_close(seen[0], expected[chosen], atol=1e-3, rtol=1e-5)
    expected[chosen] = move(second_deltas, expected[chosen])
    actual = move(verdicts["deltas"], boxes.flatten(0, 1))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-5)
    logits[chosen] = (logits[chosen] + 1) / 2
    assert verdicts["logits"].equal(logits)
