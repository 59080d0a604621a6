"""PNG, and the still image of an animated one."""

import struct
from collections.abc import Iterator
from functools import partial

import numpy as np
from PIL import Image

from frcnn.model.imaging.formats.base import (
    MAX_PARTS,
    PILLOW_BYTES,
    Opened,
    check_count,
    damaged,
    from_pillow,
    open_with_pillow,
)
from frcnn.model.imaging.levels import bands_of
from frcnn.model.imaging.limits import Limits
from frcnn.model.imaging.orientation import orientation_of
from frcnn.model.imaging.sources import Samples

SIGNATURE = b"\x89PNG\r\n\x1a\n"
END = b"\0\0\0\0IEND\xaeB`\x82"
NEEDED_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"eXIf")
TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
NEEDED_TEXT = (b"exif", b"Raw profile type exif", b"XML:com.adobe.xmp")
"""The keywords under which an orientation is stored."""

DEEP_COLOUR = {
    2: (3, "RGB", ("RGB;16B", "RGB;16L")),
    4: (2, "RGBA", ("RGBA",)),
    6: (4, "RGBA", ("RGBA;16B", "RGBA;16L")),
}
"""By colour type: the channels, and the mode and raw modes that give both bytes of each.

Pillow keeps one byte of a 16-bit colour, so the pixels are decoded once for each byte. The four
bytes of grey with alpha fit in one RGBA pixel.
"""


def open_png(data: bytes, limits: Limits) -> Opened:
    """Check a PNG. Pillow sees only the chunks that bear on the pixels, and each kind once."""
    needed: dict[bytes, memoryview] = {}
    pixel_chunks = []
    for kind, chunk in _chunks(data):
        if kind == b"IDAT":
            pixel_chunks.append(chunk)
        elif kind in NEEDED_CHUNKS:
            needed.setdefault(kind, chunk)
        elif kind in TEXT_CHUNKS:
            keyword = bytes(chunk[8:40]).partition(b"\0")[0]
            if keyword in NEEDED_TEXT:
                needed.setdefault(keyword, chunk)
    lean_file = b"".join([SIGNATURE, *needed.values(), *pixel_chunks, END])
    image = open_with_pillow(lean_file, "PNG", limits)

    depth, colour_type, _, _, interlaced = needed[b"IHDR"][16:21]
    if depth != 16 or colour_type not in DEEP_COLOUR:
        return from_pillow(image, orientation_of(image))
    channels = DEEP_COLOUR[colour_type][0]
    memory = (2 * channels + 2 * PILLOW_BYTES) * image.width * image.height
    decode = partial(_decode_deep, image, pixel_chunks, colour_type, interlaced)
    return Opened(image.size, orientation_of(image), memory, decode)


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each chunk's type, and the whole chunk with its length, type and checksum."""
    view, position, count = memoryview(data), len(SIGNATURE), 0
    while position + 8 <= len(data):
        count += 1
        check_count(count, MAX_PARTS, "PNG chunks")
        length, kind = struct.unpack_from(">I4s", data, position)
        end = position + 12 + length
        if kind == b"IDAT" and end > len(data):
            raise damaged("it ends inside its pixels")
        if kind == b"IEND" or end > len(data):
            return
        yield kind, view[position:end]
        position = end


def _decode_deep(
    image: Image.Image, pixel_chunks: list[memoryview], colour_type: int, interlaced: int
) -> Samples:
    channels, mode, raw_modes = DEEP_COLOUR[colour_type]
    stream = b"".join(chunk[8:-4] for chunk in pixel_chunks)
    stored = np.empty((image.height, image.width, 2 * channels), np.uint8)
    for byte, raw_mode in enumerate(raw_modes):
        part = Image.frombytes(mode, image.size, stream, "zip", raw_mode, interlaced)
        for rows in bands_of(image.height, image.width):
            band = part.crop((0, rows.start, image.width, rows.stop))
            stored[rows, :, byte :: len(raw_modes)] = np.asarray(band)
        del part
    return Samples(stored.view(">u2"), transparent=image.info.get("transparency"))
