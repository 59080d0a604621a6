"""WebP, and the first frame of an animated one."""

import struct
from dataclasses import replace

from PIL import Image

from frcnn.model.imaging.formats.base import (
    MAX_PARTS,
    Opened,
    check_count,
    from_pillow,
    open_with_pillow,
)
from frcnn.model.imaging.limits import Limits
from frcnn.model.imaging.orientation import orientation_of

DECODER_BYTES = 12
"""For each pixel: libwebp's two canvases, and the copy that it hands to Pillow."""
RIFF_BYTES, FRAME_HEADER_BYTES = 12, 16


def open_webp(data: bytes, limits: Limits) -> Opened:
    """Check a WebP. libwebp keeps a record of each chunk as it opens one, so they are counted."""
    file_end = min(len(data), 8 + int.from_bytes(data[4:8], "little"))
    position, count = RIFF_BYTES, 0
    while position + 8 <= file_end:
        count += 1
        check_count(count, MAX_PARTS, "WebP chunks")
        kind, length = struct.unpack_from("<4sI", data, position)
        if kind == b"VP8X":  # libwebp also reserves the canvases at once.
            sides = (data[position + 12 : position + 15], data[position + 15 : position + 18])
            limits.check_size(*(int.from_bytes(side, "little") + 1 for side in sides))
        # A frame holds chunks of its own, after its header.
        position += 8 + (FRAME_HEADER_BYTES if kind == b"ANMF" else length + length % 2)
    image = open_with_pillow(data, "WEBP", limits)
    opened = from_pillow(image, orientation_of(image), DECODER_BYTES * image.width * image.height)
    has_alpha = image.has_transparency_data
    return replace(opened, decode=lambda: _decode(data, has_alpha))


def _decode(data: bytes, has_alpha: bool) -> Image.Image:
    """Pillow's WebP decoder holds the interpreter's lock, for over a second on a huge image."""
    import imagecodecs  # Here, as it is large and few images need it.

    return Image.fromarray(imagecodecs.webp_decode(data, index=0, hasalpha=has_alpha))
