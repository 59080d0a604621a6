"""Boxes and labels drawn on a picture."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageColor, ImageDraw

from frcnn.model.imaging import drawing, label_text
from frcnn.model.imaging.drawing import draw
from frcnn.model.imaging.label_layout import SMALL_SIDE, Rect, Room, place_labels
from frcnn.model.results import Box, Detection, Proposal, Result


def box(corners):
    return Box(**dict(zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)))


def found(corners, label="person"):
    return Detection(label=label, class_id=1, score=0.9, box=box(corners))


def result_of(image, detections=(), proposals=()):
    size = {"width": image.width, "height": image.height}
    return Result(
        model="any",
        image=size,
        im_info={**size, "scale": 1},
        detections=detections,
        truncated=False,
        proposals=[Proposal(score=1, box=box(corners)) for corners in proposals],
    )


def overlap(a, b):
    return min(a[2], b[2]) > max(a[0], b[0]) and min(a[3], b[3]) > max(a[1], b[1])


@st.composite
def boxes_in_640_by_480(draw):
    left, top = draw(st.integers(0, 630)), draw(st.integers(0, 470))
    width, height = draw(st.integers(6, 200)), draw(st.integers(6, 200))
    return Rect(left, top, min(left + width, 640), min(top + height, 480))


@given(st.lists(boxes_in_640_by_480(), max_size=20), st.integers(30, 90))
def test_every_label_is_inside_the_picture_and_off_other_labels_and_small_objects(boxes, width):
    places = place_labels(boxes, [width] * len(boxes), 16, Room((640, 480), cell=2))
    assert len(places) == len(boxes)
    assert not any(overlap(a, b) for a, b in combinations(places.values(), 2))
    small = [b for b in boxes if b.area < (SMALL_SIDE * 16) ** 2]
    inside_outlines = [(b.left + 2, b.top + 2, b.right - 2, b.bottom - 2) for b in small]
    for left, top, right, bottom in places.values():
        assert 0 <= left == right - width <= 640 - width
        assert 0 <= top == bottom - 16 <= 480 - 16
        assert not any(overlap((left, top, right, bottom), b) for b in inside_outlines)


@pytest.mark.parametrize("corner", [(0, 0), (620, 0), (0, 460), (620, 460), (300, 200)])
def test_a_small_object_stays_visible_beside_its_label(corner):
    image, (x, y) = Image.new("RGB", (640, 480), "white"), corner
    drawn = draw(image, result_of(image, [found((x, y, x + 20, y + 20))]))
    assert drawn.crop((x + 3, y + 3, x + 17, y + 17)).getcolors() == [(196, (255, 255, 255))]
    assert (np.asarray(drawn).max(2) < 60).sum() > 50, "the label's black letters are missing"


@pytest.mark.parametrize("background", ["white", "black", "grey"])
def test_proposals_show_on_any_background(background):
    image = Image.new("RGB", (200, 200), background)
    drawn = draw(image, result_of(image, proposals=[(50, 50, 150, 150)]))
    assert np.abs(np.asarray(drawn, int) - ImageColor.getrgb(background)).max() >= 50


def test_the_image_is_copied_unless_it_may_be_drawn_on():
    image = Image.new("RGB", (200, 200))
    result = result_of(image, [found((50, 50, 150, 150))])
    copy = draw(image, result)
    assert image.getbbox() is None
    assert draw(image, result, in_place=True) is image
    assert image.tobytes() == copy.tobytes()


@given(st.integers(1, 80), st.integers(1, 80), st.text(max_size=60), st.floats(0, 1))
def test_any_name_on_any_small_picture(width, height, name, share):
    image = Image.new("L", (width, height))
    corners = (share * width, share * height, width, height)
    drawn = draw(image, result_of(image, [found(corners, name)], [corners]))
    assert drawn.size == image.size
    assert drawn.getbbox()


def test_a_long_name_is_cut_to_fit_and_one_with_no_font_becomes_its_id(monkeypatch):
    label = label_text.label_for(found((0, 0, 1, 1), "very\nlong " * 50), 12, max_width=100)
    assert (label.text, label.width <= 100) == ("very long... 0.90", True)
    monkeypatch.setattr(label_text, "SYSTEM_FONTS", ("no-such-font.ttf",))
    assert label_text.label_for(found((0, 0, 1, 1), "кошка"), 12, 100).text == "class 1 0.90"


@pytest.mark.parametrize("size", [(65_500, 200), (200, 65_500)])
def test_the_work_for_10000_huge_boxes_is_bounded(size, monkeypatch):
    """Counts the pixels that would be filled and the texts that would be written."""
    image, areas, texts = Image.new("RGB", size), [], []
    monkeypatch.setattr(image, "paste", lambda colour, edge: areas.append(edge.area))
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda *args, **_: texts.append(args[4].size))
    detections = [found((n % 50, n % 90, size[0] - 1, size[1] - 1)) for n in range(10_000)]
    draw(image, result_of(image, detections), in_place=True)
    assert 0 < sum(areas) <= drawing.MAX_OUTLINE_LENGTH
    assert 0 < len(texts) <= drawing.MAX_LABELS
    assert max(texts) <= 25
