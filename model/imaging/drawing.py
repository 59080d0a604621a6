"""Detections drawn on their image."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from PIL import Image, ImageDraw

from frcnn.model.imaging.label_layout import Rect, Room, place_labels
from frcnn.model.imaging.label_text import label_for
from frcnn.model.results import Box, Detection, Result

MAX_LABELS = 1000
"""Only this many of the best boxes get a label, which bounds the time spent on text."""
MIN_FONT_SIZE = 11
"""Smaller text does not survive JPEG compression."""
LABEL_HEIGHT = 1.3
"""In font sizes. It leaves room for accents and descenders."""
LABEL_AREA = 8
"""The area of a usual label, such as "person 0.98", in squares of the font size."""
LABEL_SHARE = 0.12
"""In a crowd, the text shrinks until the labels take about this share of the picture."""
INK_SHARE = 0.25
"""Outlines get thinner until they take at most this share, which also bounds their cost."""
MAX_OUTLINE_LENGTH, MAX_PROPOSAL_LENGTH = 100_000_000, 15_000_000
"""In pixels. Each is about a second's work, and only thousands of huge boxes come near it."""
GOLDEN_ANGLE = 137
"""Steps of this many degrees give neighbouring classes hues that are far apart."""
PROPOSAL_LIGHT, PROPOSAL_DARK = (255, 255, 255, 105), (0, 0, 0, 60)
"""A proposal is a light line inside a dark one, so that it shows on any background."""


def draw(image: Image.Image, result: Result, *, in_place: bool = False) -> Image.Image:
    """A copy of the upright image with labelled boxes, over any proposals.

    With `in_place`, an RGB image is itself drawn on and returned, which saves the copy.
    """
    canvas = image if in_place and image.mode == "RGB" else image.convert("RGB")
    font_size = _font_size(canvas, min(len(result.detections), MAX_LABELS))
    line = round(font_size / 7)

    if result.proposals:
        proposals = [_around(proposal.box, 0, canvas) for proposal in result.proposals]
        _draw_proposals(canvas, proposals, line // 2)
    boxes = [_around(detection.box, line, canvas) for detection in result.detections]
    _draw_outlines(canvas, result.detections, boxes, line)
    _draw_labels(canvas, result.detections[:MAX_LABELS], boxes, font_size, line)
    return canvas


def _draw_proposals(canvas: Image.Image, boxes: Sequence[Rect], line: int) -> None:
    pen = ImageDraw.Draw(canvas, "RGBA")
    count, thickness = _ration_ink(canvas, boxes, line, MAX_PROPOSAL_LENGTH)
    for colour, grown in ((PROPOSAL_DARK, thickness), (PROPOSAL_LIGHT, 0)):
        for left, top, right, bottom in boxes[:count]:
            corners = left - grown, top - grown, right - 1 + grown, bottom - 1 + grown
            pen.rectangle(corners, outline=colour, width=thickness)


def _draw_outlines(
    canvas: Image.Image, detections: Sequence[Detection], boxes: Sequence[Rect], line: int
) -> None:
    count, thickness = _ration_ink(canvas, boxes, line, MAX_OUTLINE_LENGTH)
    for index in reversed(range(count)):  # The best end up on top.
        colour, shade = _colours(detections[index])
        if thickness > 1:  # A dark inner edge sets a pale line off from a pale picture.
            for edge in _edges(boxes[index], thickness + math.ceil(thickness / 4)):
                canvas.paste(shade, edge)
        for edge in _edges(boxes[index], thickness):
            canvas.paste(colour, edge)


def _draw_labels(
    canvas: Image.Image,
    detections: Sequence[Detection],
    boxes: Sequence[Rect],
    font_size: int,
    line: int,
) -> None:
    labels = [label_for(detection, font_size, canvas.width) for detection in detections]
    widths, height = [label.width for label in labels], round(LABEL_HEIGHT * font_size)
    places = place_labels(boxes, widths, height, Room(canvas.size, cell=line))
    pen = ImageDraw.Draw(canvas)
    for index, place in places.items():
        box = boxes[index]
        if not place.touches(box):
            colour, _ = _colours(detections[index])
            pen.line([place.nearest_to(box), box.nearest_to(place)], colour, line)
    for index, (left, top, right, bottom) in places.items():
        colour, shade = _colours(detections[index])
        text, font, _ = labels[index]
        pen.rectangle((left, top, right - 1, bottom - 1), colour, shade)
        pen.text(((left + right) // 2, (top + bottom) // 2), text, "black", font, anchor="mm")


def _font_size(canvas: Image.Image, labels: int) -> int:
    """A size that reads well when the whole picture is on a screen, or smaller in a crowd."""
    area = canvas.width * canvas.height
    usual = math.sqrt(area) / 38
    in_a_strip = min(canvas.size) / 8
    in_a_crowd = math.sqrt(LABEL_SHARE * area / (LABEL_AREA * max(labels, 1)))
    return max(MIN_FONT_SIZE, round(min(usual, in_a_strip, in_a_crowd)))


def _colours(detection: Detection) -> tuple[str, str]:
    """A class's colour, as on the web page, and a dark shade of it."""
    hue = detection.class_id * GOLDEN_ANGLE % 360
    return f"hsl({hue}, 85%, 72%)", f"hsl({hue}, 60%, 25%)"


def _around(box: Box, margin: int, canvas: Image.Image) -> Rect:
    """A box in whole pixels, grown by a margin and kept inside the picture."""
    left = min(max(math.floor(box.xmin) - margin, 0), canvas.width - 1)
    top = min(max(math.floor(box.ymin) - margin, 0), canvas.height - 1)
    right = min(max(math.ceil(box.xmax) + margin, left + 1), canvas.width)
    bottom = min(max(math.ceil(box.ymax) + margin, top + 1), canvas.height)
    return Rect(left, top, right, bottom)


def _ration_ink(
    canvas: Image.Image, boxes: Sequence[Rect], line: int, max_length: int
) -> tuple[int, int]:
    """How many of the boxes to outline, and how thickly."""
    totals = list(accumulate(box.perimeter for box in boxes))
    thickest = INK_SHARE * canvas.width * canvas.height / max(totals, default=1)
    return bisect_right(totals, max_length), max(1, min(line, int(thickest)))


def _edges(box: Rect, thickness: int) -> list[Rect]:
    """The four sides of an outline, inside a box."""
    return [
        box._replace(bottom=min(box.top + thickness, box.bottom)),
        box._replace(top=max(box.bottom - thickness, box.top)),
        box._replace(right=min(box.left + thickness, box.right)),
        box._replace(left=max(box.right - thickness, box.left)),
    ]
