"""AVIF and HEIC: the still picture in a HEIF container."""

import re

from frcnn.model.errors import UnsupportedImageError
from frcnn.model.imaging.formats import av1
from frcnn.model.imaging.formats.base import (
    Opened,
    check_coded_pixels,
    check_count,
    from_pillow,
    open_with_pillow,
)
from frcnn.model.imaging.formats.items import MAX_ITEMS, Item, boxes, read_items
from frcnn.model.imaging.limits import Limits
from frcnn.model.imaging.orientation import orientation_of

try:
    import pi_heif
except ImportError:
    READS_HEIC = False
else:
    pi_heif.register_heif_opener()
    READS_HEIC = True

HEIC_DECODER_BYTES = 13
"""For each coded pixel: libde265's planes, libheif's copy of them, and their RGB form."""
EXIF_ENTRY = re.compile(rb"(infe(?:\x02.{7}|\x03.{9}))Exif", re.DOTALL)
"""The entry that gives an item the type `Exif`, in its two versions."""


def open_heif(data: bytes, limits: Limits) -> Opened:
    """Check an AVIF or a HEIC, by what its primary picture is coded in."""
    file_type = next(boxes(memoryview(data))).body
    if not READS_HEIC and b"avi" not in bytes(file_type):
        raise UnsupportedImageError(
            "this is a HEIC image: install frcnn-serve with its `heic` extra to read it"
        )
    primary, items = read_items(data)
    pictures = _decoded_for(primary, items)
    stored_bytes = sum(len(extent) for picture in pictures for extent in picture.extents)
    check_count(stored_bytes, 2 * len(data) + 1_000_000, "bytes in the tiles of a file this size")
    if any(picture.kind == b"av01" for picture in pictures):
        return _open_avif(data, pictures, limits)
    return _open_heic(data, pictures, limits)


def _decoded_for(primary: int, items: dict[int, Item]) -> list[Item]:
    """The primary item and all that goes into it, each as many times as it is used."""
    pictures = [items[primary]]
    for picture in pictures:
        pictures += [items[number] for number in picture.inputs]
        check_count(len(pictures), MAX_ITEMS, "HEIF tiles")
    return pictures


def _open_avif(data: bytes, pictures: list[Item], limits: Limits) -> Opened:
    image = open_with_pillow(_still_only(data), "AVIF", limits)
    image.info.pop("xmp", None)  # Only the container says which way up an AVIF is.
    coded = [memoryview(b"".join(p.extents)) for p in pictures if p.kind == b"av01"]
    streams = [av1.measure(stream) for stream in coded]
    check_coded_pixels(sum(stream.frames * stream.pixels for stream in streams), image.size)
    # The planes are held while the RGB pixels are made and then copied for Pillow.
    planes = sum(stream.frames * stream.frame_bytes for stream in streams)
    rgb_bytes = len(image.getbands()) * image.width * image.height
    return from_pillow(image, orientation_of(image), planes + rgb_bytes)


def _still_only(data: bytes) -> bytes:
    """An AVIF with its animation and EXIF renamed, so that nothing parses them."""
    file = bytearray(data)
    for box in boxes(memoryview(data)):
        extent = slice(box.start, box.start + len(box.body) + 16)
        if box.kind == b"ftyp":
            file[extent] = file[extent].replace(b"avis", b"avif")
        elif box.kind == b"meta":
            file[extent] = EXIF_ENTRY.sub(rb"\1skip", file[extent], MAX_ITEMS)
        elif box.kind == b"moov":
            file[box.start + 4 : box.start + 8] = b"free"
    return bytes(file)


def _open_heic(data: bytes, pictures: list[Item], limits: Limits) -> Opened:
    image = open_with_pillow(data, "HEIF", limits)
    check_coded_pixels(sum(picture.pixels for picture in pictures), image.size)
    largest = max(picture.pixels for picture in pictures)
    return from_pillow(image, orientation_of(image), HEIC_DECODER_BYTES * largest)
