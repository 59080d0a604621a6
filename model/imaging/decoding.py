"""From a file's bytes to an upright RGB image, as a viewer would show it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from PIL import Image, UnidentifiedImageError

from frcnn.model.errors import FrcnnError, ImageError, ImageTooLargeError, UnsupportedImageError
from frcnn.model.imaging.formats import bmp, gif, heif, jpeg, png, tiff, webp
from frcnn.model.imaging.formats.base import Opened, damaged
from frcnn.model.imaging.levels import UNSTATED, ValueRange
from frcnn.model.imaging.limits import DEFAULT_LIMITS, Limits
from frcnn.model.imaging.orientation import SIDEWAYS, UPRIGHT, orientation_of
from frcnn.model.imaging.rendering import to_rgb
from frcnn.model.imaging.sources import Encoded, ImageSource, Page, Samples, read_bytes
from frcnn.model.imaging.transform import plan_resize
from frcnn.model.spec import Resize

HUGE_PIXELS = 25_000_000
"""Above this, Pillow does the shrinking, which spares several full-size copies."""
FILE_COPIES = 3
"""How many copies of a file's bytes may be made on the way to its decoder."""
WORKING_BYTES = 16_000_000
"""What a decoder's rows and tables, and the bands of a deep image, may come to."""

OPENERS: dict[bytes, Callable[[bytes, Limits], Opened]] = {
    rb"\xff\xd8\xff": jpeg.open_jpeg,
    re.escape(png.SIGNATURE): png.open_png,
    rb"RIFF....WEBP": webp.open_webp,
    rb"....ftyp(avi[fs]|hei[cxms]|hev[cxms]|mif1|msf1)": heif.open_heif,
    rb"GIF8[79]a": gif.open_gif,
    rb"BM.{13}\0\0\0": bmp.open_bmp,
    b"|".join(map(re.escape, tiff.SIGNATURES)): tiff.open_tiff,
}
"""By the pattern of a file's first bytes. Untrusted bytes reach no other decoder."""
FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", *["HEIF"] * heif.READS_HEIC]


@dataclass(frozen=True)
class Header:
    """What a file says of itself, before any pixel is decoded."""

    width: int
    height: int
    orientation: int
    """EXIF's number for the turn that is still to be made to that width and height."""
    memory: int
    """An upper estimate of the bytes that decoding at full size holds at its peak."""


@dataclass(frozen=True)
class Picture:
    """Upright RGB pixels, perhaps reduced, and the (height, width) of the whole image."""

    pixels: Image.Image
    size: tuple[int, int]


def inspect_image(data: bytes, limits: Limits = DEFAULT_LIMITS) -> Header:
    """Refuse a file that is over a limit, or say what it will cost. No pixel is decoded."""
    opened = _open(data, limits)
    memory = opened.memory + FILE_COPIES * len(data) + WORKING_BYTES
    return Header(*opened.size, opened.orientation, memory)


def pages_of(file: Encoded) -> list[Page]:
    """The pages of a TIFF, without its overviews and masks. Any other image has one."""
    data = read_bytes(file)
    with _decoding():
        indices = tiff.page_indices(data) if data.startswith(tiff.SIGNATURES) else [0]
    return [Page(data, index) for index in indices]


def read_picture(
    source: ImageSource,
    shrink_for: Resize | None = None,
    limits: Limits = DEFAULT_LIMITS,
    value_range: ValueRange = UNSTATED,
) -> Picture:
    """Decode an image's first frame.

    With `shrink_for`, a JPEG that the network would shrink anyway is decoded at reduced size.
    """
    opened = _open(source, limits)
    (width, height), orientation = opened.size, opened.orientation
    if not width or not height:
        raise ImageError("the image has no pixels")

    with _decoding():
        draft = (
            opened.draft(None, _input_size(width, height, shrink_for))
            if opened.draft and shrink_for
            else None
        )
        decoded = opened.decode()
        del opened  # A large image's file and stored pixels are let go as early as they can be.
        pixels = to_rgb(decoded, value_range)
        del decoded
    if not draft:
        width, height = pixels.size  # A TIFF or a HEIC may have been turned by its decoder.
    elif (
        shrink_for and draft[1][2:] != pixels.size
    ):  # The last row or column reaches past the image.
        pixels = pixels.resize(
            _input_size(width, height, shrink_for), Image.Resampling.BILINEAR, draft[1]
        )
    if shrink_for:
        pixels = shrink_if_huge(pixels, _input_size(width, height, shrink_for))
    if orientation in UPRIGHT:
        pixels = pixels.transpose(UPRIGHT[orientation])
        pixels.info.clear()  # Or a later reader would turn it again.
    return Picture(pixels, (width, height) if orientation in SIDEWAYS else (height, width))


def shrink_if_huge(pixels: Image.Image, size: tuple[int, int]) -> Image.Image:
    """A huge image at this width and height, and any other as it is."""
    if pixels.width * pixels.height <= HUGE_PIXELS:
        return pixels
    return pixels.resize(size, Image.Resampling.BILINEAR, reducing_gap=3)


def _input_size(width: int, height: int, resize: Resize) -> tuple[int, int]:
    return plan_resize(height, width, resize).input_size[::-1]


def _open(source: ImageSource, limits: Limits) -> Opened:
    """Pixels that a caller already holds are under no limit."""
    if isinstance(source, Samples):
        height, width, _ = source.values.shape
        return Opened((width, height), 1, 0, lambda: source)
    if isinstance(source, Image.Image):
        with _decoding():
            source.load()
            return Opened(source.size, orientation_of(source), 0, lambda: source)

    page = source if isinstance(source, Page) else Page(source, 0)
    data = read_bytes(page.file)
    with _decoding():
        opened = (
            tiff.open_tiff(data, limits, page.index) if page.index else _opener(data)(data, limits)
        )
    limits.check_memory(opened.memory)
    return opened


def _opener(data: bytes) -> Callable[[bytes, Limits], Opened]:
    if not data:
        raise UnsupportedImageError("the image is empty")
    for signature, opener in OPENERS.items():
        if re.match(signature, data, re.DOTALL):
            return opener
    raise UnidentifiedImageError


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (FrcnnError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise ImageTooLargeError(str(error)) from error
    except UnidentifiedImageError:
        raise UnsupportedImageError(
            f"this is not an image in a supported format ({', '.join(FORMATS)}), or it is damaged"
        ) from None
    except Exception as error:  # The decoders raise a dozen types on damaged files.
        raise damaged(error) from error
