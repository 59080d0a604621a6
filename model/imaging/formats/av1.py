"""What an AV1 stream will cost, from its headers (sections 5.3 and 5.5 of the AV1 standard)."""

from collections.abc import Iterator
from typing import NamedTuple

from frcnn.model.imaging.formats.base import check_count, damaged
from frcnn.model.imaging.formats.items import Reader

SEQUENCE_HEADER, FRAME_HEADER, FRAME = 1, 3, 6
MAX_UNITS = 32
"""A still picture has three or four."""


class Stream(NamedTuple):
    """The frames of one item."""

    frames: int
    pixels: int
    """In the largest frame."""
    frame_bytes: int
    """What the decoder holds for it."""


def measure(data: memoryview) -> Stream:
    """The size that a stream states for itself, which need not be what its container states."""
    frames = pixels = frame_bytes = 0
    for kind, body in _units(data):
        frames += kind in (FRAME_HEADER, FRAME)
        if kind == SEQUENCE_HEADER:
            size, pixel_bytes = _read_sequence_header(body)
            pixels, frame_bytes = max(pixels, size), max(frame_bytes, size * pixel_bytes)
    return Stream(frames, pixels, frame_bytes)


def _units(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The type and body of each open bitstream unit."""
    count = 0
    while data:
        count += 1
        check_count(count, MAX_UNITS, "AV1 units in a picture")
        header = Reader(data)
        _, kind, has_extension, has_size, _ = (header.bits(n) for n in (1, 4, 1, 1, 1))
        header.bits(8 * has_extension)
        size = _read_leb128(header) if has_size else len(data)
        yield kind, header.rest()[:size]
        data = header.rest()[size:]


def _read_leb128(reader: Reader) -> int:
    value = 0
    for place in range(8):
        more, digit = reader.bits(1), reader.bits(7)
        value += digit * 128**place
        if not more:
            break
    return value


def _read_sequence_header(body: memoryview) -> tuple[int, int]:
    """The pixels in a frame, and the most bytes that the decoder holds for each."""
    header = Reader(body)
    profile, _, is_reduced = header.bits(3), header.bits(1), header.bits(1)
    if is_reduced:
        header.bits(5)  # The level.
    else:
        _skip_operating_points(header)
    width_bits, height_bits = header.bits(4) + 1, header.bits(4) + 1
    pixels = (header.bits(width_bits) + 1) * (header.bits(height_bits) + 1)

    # Profile 0 halves the colour planes both ways. Any profile may have two bytes to a sample.
    pixel_bytes = 3 if profile == 0 else 6
    # Film grain is drawn on a copy of the frame. Its flag comes just before the closing 1 bit.
    ending = int.from_bytes(bytes(body).rstrip(b"\0")[-2:])
    closing_bit = ending & -ending
    has_grain = ending & (2 * closing_bit)
    return pixels, 2 * pixel_bytes if has_grain else pixel_bytes


def _skip_operating_points(header: Reader) -> None:
    has_timing, delay_bits = header.bits(1), 0
    if has_timing:
        header.bits(64)
        if header.bits(1):  # The ticks for each picture, in a code of variable length.
            zeros = next((count for count in range(32) if header.bits(1)), None)
            if zeros is None:
                raise damaged("its AV1 timing is out of range")
            header.bits(zeros)
        if header.bits(1):  # A decoder model.
            delay_bits = header.bits(5) + 1
            header.bits(42)
    has_display_delay = header.bits(1)
    for _ in range(header.bits(5) + 1):
        _, level = header.bits(12), header.bits(5)
        if level > 7:
            header.bits(1)  # The tier.
        if delay_bits and header.bits(1):
            header.bits(2 * delay_bits + 1)
        if has_display_delay and header.bits(1):
            header.bits(4)
