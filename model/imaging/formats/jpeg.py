"""JPEG, and the first picture of an MPO."""

import re
import zlib
from dataclasses import replace
from typing import NamedTuple

from PIL import JpegImagePlugin

from frcnn.model.imaging.formats.base import (
    PILLOW_BYTES,
    Opened,
    check_count,
    damaged,
    from_pillow,
    open_with_pillow,
)
from frcnn.model.imaging.limits import Limits
from frcnn.model.imaging.orientation import orientation_of

MAX_SCANS = 64
"""Each scan is a pass over the whole image. Progressive encoders write about ten."""
MAX_SEGMENTS = 20_000
MAX_TABLE_BYTES = 65_536
"""Of Huffman and quantisation tables, which come to under 2 KB."""

START_OF_IMAGE, END_OF_IMAGE, START_OF_SCAN = b"\xff\xd8", b"\xff\xd9", b"\xff\xda"
WITHOUT_LENGTH = frozenset([0x00, 0x01, *range(0xD0, 0xDA)])
SEQUENTIAL_FRAMES = (0xC0, 0xC1)
"""The markers of frame headers that are neither progressive nor arithmetic-coded."""
METADATA = frozenset([*range(0xE0, 0xF0), 0xFE])
NEEDED_METADATA = (
    (0xE0, b"JFIF"),
    (0xEE, b"Adobe"),
    (0xE1, b"Exif"),
    (0xE1, b"http://ns.adobe.com/xap"),
)
"""The segments that state the colour space or the orientation, by marker and first bytes."""
COEFFICIENTS = 64
"""In each 8×8 block."""
CHECK_SIDE = 1024
"""A file with no end marker is checked at no less than this size."""
FILLERS = (bytes(16), bytes.fromhex("9d5ae3b6712cd8a54f93c61eb7586ad2"))
"""Two unlike runs of bytes, with no marker in them, and longer than libjpeg reads ahead."""


class _Header(NamedTuple):
    segments: bytes
    """Those before the first scan that bear on the pixels."""
    first_scan: int
    """Where the first scan's marker is in the file."""
    in_one_scan: bool
    """Whether that scan holds all of the image. If so, libjpeg reads no other."""


def open_jpeg(data: bytes, limits: Limits) -> Opened:
    """Check a JPEG. One that lacks its end marker is read if it lacks nothing else."""
    header = _read_header(data)
    scans = data[header.first_scan :]
    if not header.in_one_scan and scans.count(START_OF_SCAN) > MAX_SCANS:
        # What follows the image, such as a phone's video clip, holds those two bytes by chance.
        scans = b"".join(scans.partition(END_OF_IMAGE)[:2])
        check_count(scans.count(START_OF_SCAN), MAX_SCANS, "JPEG scans")
    has_end = scans.rfind(END_OF_IMAGE) >= 0
    if not has_end:
        scans = scans.removesuffix(END_OF_IMAGE[:1])
    image = open_with_pillow(b"".join([header.segments, scans, END_OF_IMAGE]), "JPEG", limits)
    assert isinstance(image, JpegImagePlugin.JpegImageFile)

    # With several scans, libjpeg holds two bytes for each sample until the last one is read.
    in_one_scan = header.in_one_scan
    coefficient_bytes = 0 if in_one_scan else 2 * image.layers * image.width * image.height
    opened = from_pillow(image, orientation_of(image), coefficient_bytes)
    opened = replace(opened, draft=image.draft)
    if has_end:
        return opened
    if not in_one_scan and not _has_every_scan(scans, image):
        raise damaged("its last scans are missing")

    def decode_if_whole() -> JpegImagePlugin.JpegImageFile:
        # libjpeg makes up the pixels that are missing. If any are, they depend on what comes next.
        endings = FILLERS if in_one_scan else [filler + END_OF_IMAGE for filler in FILLERS]
        digests = {_digest(header.segments + scans + end, in_one_scan, limits) for end in endings}
        if len(digests) > 1:
            raise damaged("its last pixels are missing")
        image.load()
        return image

    # A checksum holds the image and two copies of its bytes.
    memory = 3 * PILLOW_BYTES * image.width * image.height
    return replace(opened, decode=decode_if_whole, memory=memory)


def _read_header(data: bytes) -> _Header:
    """Walk to the first scan. Other metadata is left out, so Pillow never has to parse it."""
    tables: list[bytes] = []
    metadata: dict[tuple[int, bytes], bytes] = {}
    sequential_components = None
    position, steps, table_bytes = len(START_OF_IMAGE), 0, 0
    while 0 <= (position := data.find(b"\xff", position)) < len(data) - 4:
        steps += 1
        check_count(steps, MAX_SEGMENTS, "JPEG segments")
        marker = data[position + 1]
        if marker == START_OF_SCAN[1]:
            segments = b"".join([START_OF_IMAGE, *metadata.values(), *tables])
            return _Header(segments, position, sequential_components == data[position + 4])
        if marker == 0xFF or marker in WITHOUT_LENGTH:
            position += 1
            continue
        length = int.from_bytes(data[position + 2 : position + 4])
        end = position + 2 + max(length, 2)
        if marker in METADATA:
            for kind in NEEDED_METADATA:
                if marker == kind[0] and data.startswith(kind[1], position + 4):
                    metadata.setdefault(kind, data[position:end])
        else:
            if marker in SEQUENTIAL_FRAMES:
                sequential_components = data[position + 9]
            tables.append(data[position:end])
            table_bytes += length
            check_count(table_bytes, MAX_TABLE_BYTES, "bytes of JPEG tables")
        position = end
    raise damaged("it ends before its first scan")


def _has_every_scan(scans: bytes, image: JpegImagePlugin.JpegImageFile) -> bool:
    """Whether the scans' headers cover every coefficient of every component, to its last bit."""
    finished: set[tuple[int, int]] = set()
    for marker in re.finditer(START_OF_SCAN, scans):
        length = int.from_bytes(scans[marker.end() : marker.end() + 2])
        _, *components, first, last, bits = scans[marker.end() + 2 : marker.end() + length]
        lowest_bit = bits & 0x0F
        if lowest_bit == 0:
            finished.update((c, k) for c in components[:8:2] for k in range(first, last + 1))
    return len(finished) == COEFFICIENTS * image.layers


def _digest(data: bytes, reduce: bool, limits: Limits) -> int:
    """A checksum of the pixels. Reducing is quicker, but hides what a late scan adds."""
    image = open_with_pillow(data, "JPEG", limits)
    if reduce:
        image.draft(None, (CHECK_SIDE, CHECK_SIDE))
    return zlib.crc32(image.tobytes())
