"""The length that a video file says it has. FFmpeg takes an early end for the real one."""

from pathlib import Path

HEADER_BYTES = 256
MATROSKA_MAGIC, MATROSKA_SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
RIFF_UNKNOWN = 0xFFFFFFFF


def stated_bytes(path: Path) -> int:
    """The least length of a whole AVI, Matroska or WebM file. It is 0 if the file does not say."""
    if not path.is_file():
        return 0  # A pipe can be read only once.
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    if header.startswith(b"RIFF"):
        length = int.from_bytes(header[4:8], "little")
        return 0 if length == RIFF_UNKNOWN else length
    if header.startswith(MATROSKA_MAGIC) and MATROSKA_SEGMENT in header[:-8]:
        return _segment_end(header)
    return 0


def _segment_end(header: bytes) -> int:
    """An EBML size is a run of zeros that gives its width, a one, and then the value."""
    start = header.index(MATROSKA_SEGMENT) + len(MATROSKA_SEGMENT)
    width = 9 - header[start].bit_length()
    all_ones = 2 ** (7 * width) - 1
    length = int.from_bytes(header[start : start + width], "big") & all_ones
    unknown = length == all_ones  # As a recorder writes it, which cannot go back to fill it in.
    return 0 if unknown else start + width + length
