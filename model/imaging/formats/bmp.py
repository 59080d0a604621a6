"""BMP."""

from frcnn.model.imaging.formats.base import Opened, check_count, from_pillow, open_with_pillow
from frcnn.model.imaging.limits import Limits

RLE8, RLE4 = 1, 2
MAX_RLE_BYTES = MAX_RLE4_PIXELS = 4_000_000
"""Pillow undoes run-length coding in Python: a step for each run or, at 4 bits, each pixel."""


def open_bmp(data: bytes, limits: Limits) -> Opened:
    """Check a BMP."""
    image = open_with_pillow(data, "BMP", limits)
    compression = image.info.get("compression")
    if compression in (RLE8, RLE4):
        check_count(len(data), MAX_RLE_BYTES, "bytes for a run-length coded BMP")
    if compression == RLE4:
        pixels = image.width * image.height
        check_count(pixels, MAX_RLE4_PIXELS, "pixels for a 4-bit run-length coded BMP")
    return from_pillow(image, 1)
