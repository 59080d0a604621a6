"""Tiles add small objects, and never break up large ones."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou, nms

from frcnn.model.imaging.merging import believe
from frcnn.model.imaging.seams import MAX_PIECES, across_seams
from frcnn.model.imaging.tiles import plan_tiles
from frcnn.model.imaging.views import View

SIDE, TILE, SCALE = 1600, 640, 0.4
WHOLE, WINDOWS = (0, 0, SIDE, SIDE), plan_tiles(SIDE, SIDE, TILE)


def view(window, boxes, score):
    boxes = torch.tensor(boxes, dtype=torch.float32).view(-1, 4)
    return View(window, boxes, torch.full([len(boxes)], score), torch.zeros(len(boxes)).long())


def seen_in(window, objects, short_by=0):
    """A detector that boxes whatever it sees of an object, stopping short of each seam."""
    left, top, right, bottom = window
    boxes = []
    for xmin, ymin, xmax, ymax in objects:
        xmin, ymin = (
            (left + short_by if xmin < left else xmin),
            (top + short_by if ymin < top else ymin),
        )
        xmax, ymax = (
            (right - short_by if xmax > right else xmax),
            (bottom - short_by if ymax > bottom else ymax),
        )
        if xmax - xmin > 20 and ymax - ymin > 20:
            boxes.append((xmin, ymin, xmax, ymax))
    return view(window, boxes, 0.99)


def merged(whole, tiles):
    views = believe(view(WHOLE, whole, 0.8), tiles, SCALE)
    boxes, scores = torch.cat([v.boxes for v in views]), torch.cat([v.scores for v in views])
    return boxes[nms(boxes, scores, 0.5)]


@given(st.tuples(*[st.integers(0, 450)] * 2, *[st.integers(700, 1100)] * 2), st.integers(0, 12))
def test_a_large_object_stays_whole_and_a_small_one_inside_it_is_found(place, short_by):
    left, top, width, height = place
    large, small = (
        (left, top, left + width, top + height),
        (left + 300, top + 300, left + 380, top + 400),
    )
    boxes = merged([large], [seen_in(window, [large, small], short_by) for window in WINDOWS])
    overlaps = box_iou(boxes, torch.tensor([large, small]))
    assert len(boxes) == 2
    assert overlaps[:, 0].max() == 1
    assert overlaps[:, 1].max() > 0.5


@given(st.tuples(*[st.integers(0, 1200)] * 2, *[st.integers(30, 310)] * 2))
def test_an_object_that_the_whole_image_misses_is_found_once_wherever_the_seams_fall(place):
    left, top, width, height = place
    missed = (left, top, left + width, top + height)
    boxes = merged([], [seen_in(window, [missed]) for window in WINDOWS])
    assert len(boxes) == 1
    assert box_iou(boxes, torch.tensor([missed])) > 0.99


def test_pieces_of_two_objects_at_one_seam_are_not_joined():
    upper, lower = (400, 50, 700, 150), (420, 140, 720, 240)
    boxes = merged([], [seen_in(window, [upper, lower]) for window in WINDOWS])
    assert sorted(map(tuple, boxes.tolist())) == [upper, lower]


def test_thousands_of_like_pieces_are_not_joined_in_every_pair():
    at_a_corner = (400, 400, 700, 700)
    views = across_seams([seen_in(window, [at_a_corner] * 2000) for window in WINDOWS], WHOLE)
    assert max(len(joined.boxes) for joined in views) == MAX_PIECES


def test_a_head_that_a_tile_takes_for_a_person_is_dropped_unless_the_whole_image_agrees():
    person, head = (100, 100, 900, 1500), (250, 150, 550, 500)
    tiles = [view(WINDOWS[0], [head], 0.99)]
    assert len(merged([person], tiles)) == 1
    assert len(merged([person, head], tiles)) == 2


def test_a_large_box_that_only_a_tile_gives_is_dropped():
    part_of_a_couch = (20, 20, 500, 400)
    tiles = [view(WINDOWS[0], [part_of_a_couch], 0.99)]
    assert not len(merged([], tiles))
    assert len(merged([part_of_a_couch], tiles)) == 1


def test_the_tiles_overrule_the_whole_image_only_on_tiny_boxes():
    tiny, medium = (100, 100, 140, 150), (300, 300, 420, 420)
    assert merged([tiny, medium], [view(w, [], 0.9) for w in WINDOWS]).tolist() == [list(medium)]
