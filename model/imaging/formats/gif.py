"""The first frame of a GIF."""

import struct

from frcnn.model.imaging.formats.base import (
    MAX_PARTS,
    Opened,
    check_count,
    from_pillow,
    open_with_pillow,
)
from frcnn.model.imaging.limits import Limits

SCREEN_BYTES = 13
HAS_PALETTE = 0x80
EXTENSION, FRAME = b"!,"
GRAPHIC_CONTROL, GRAPHIC_CONTROL_BYTES = b"!\xf9\x04", 7
"""The extension that says which colour is transparent, and its length without the closing zero."""


def open_gif(data: bytes, limits: Limits) -> Opened:
    """Check a GIF. Pillow allocates for the first frame as it opens one, so that is sized here."""
    screen_width, screen_height, flags = struct.unpack_from("<HHB", data, 6)
    palette_bytes = 3 * 2 ** ((flags & 7) + 1) if flags & HAS_PALETTE else 0
    header = data[: SCREEN_BYTES + palette_bytes]
    control, frame = _find_frame(data, len(header))
    left, top, width, height = struct.unpack_from("<4H", data, frame + 1)
    limits.check_size(max(screen_width, left + width), max(screen_height, top + height))
    return from_pillow(open_with_pillow(header + control + data[frame:], "GIF", limits), 1)


def _find_frame(data: bytes, position: int) -> tuple[bytes, int]:
    """The first frame's graphic control extension, and where its descriptor starts."""
    control, in_extension, steps = b"", False, 0
    while in_extension or data[position] != FRAME:
        steps += 1
        check_count(steps, MAX_PARTS, "GIF blocks before the first frame")
        if in_extension:  # Its blocks each start with their length, and an empty one ends it.
            in_extension = data[position] > 0
            position += 1 + data[position]
        elif data[position] == EXTENSION:
            if data.startswith(GRAPHIC_CONTROL, position):
                control = data[position : position + GRAPHIC_CONTROL_BYTES] + b"\0"
            in_extension = True
            position += 2
        else:
            position += 1
    return control, position
