"""What a drawn label says, and a font that has its letters."""

import math
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from PIL import ImageFont

from frcnn.model.results import Detection

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

NAME_LENGTHS = (40, 20, 10, 5)
"""A class name is cut to the longest of these that lets its label fit across the picture."""
SYSTEM_FONTS = (
    "DejaVuSans.ttf",
    "NotoSansCJK-Regular.ttc",
    "Arial Unicode.ttf",
    "arial.ttf",
    "msyh.ttc",
)
"""Pillow's own font has little more than ASCII. These are usual on Linux, macOS and Windows."""
NO_LETTER = "\uffff"
"""No font has this character, so it shows how a font draws a letter that it lacks."""
PROBE_SIZE = 16


class Label(NamedTuple):
    """What is written beside a box, and its width in pixels with some padding."""

    text: str
    font: Font
    width: int


def label_for(detection: Detection, font_size: int, max_width: int) -> Label:
    """The class's name and the score. If no font can write the name, the class's id stands in."""
    name = " ".join(detection.label.split())
    font = _font_for(name[: max(NAME_LENGTHS)], font_size)
    if font is None:
        name, font = f"class {detection.class_id}", _own_font(font_size)
    for length in NAME_LENGTHS:
        shown = name if len(name) <= length else f"{name[:length].rstrip()}..."
        text = f"{shown} {detection.score:.2f}"
        width = math.ceil(font.getlength(text) + font_size / 2)
        if width <= max_width:
            break
    return Label(text, font, width)


def _font_for(text: str, size: int) -> Font | None:
    """The first font that can write all of a text, or None if this machine has none."""
    if text.isascii():
        return _own_font(size)
    for name in SYSTEM_FONTS:
        if all(_has_letter(name, letter) for letter in text):
            return _system_font(name, size)
    return None


@lru_cache(maxsize=4096)
def _has_letter(name: str, letter: str) -> bool:
    font = _system_font(name, PROBE_SIZE)
    return font is not None and bytes(font.getmask(letter)) != bytes(font.getmask(NO_LETTER))


@lru_cache(maxsize=32)
def _own_font(size: int) -> Font:
    return ImageFont.load_default(size)


@lru_cache(maxsize=32)
def _system_font(name: str, size: int) -> Font | None:
    with suppress(OSError):
        return ImageFont.truetype(name, size)
    return None
