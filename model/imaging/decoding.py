"""From a file's bytes to an upright RGB image, as a viewer would show it."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from frcnn.model.errors import ImageError, ImageTooLargeError, UnsupportedImageError
from frcnn.model.imaging.limits import DEFAULT_LIMITS, Limits
from frcnn.model.imaging.sources import Encoded, ImageSource, Page, Samples, read_bytes
from frcnn.model.imaging.transform import plan_resize
from frcnn.model.spec import Resize

HUGE_PIXELS = 25_000_000
"""Above this, Pillow does the shrinking, which spares several full-size copies."""
FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF"]
"""The only decoders that untrusted bytes reach."""
with suppress(ImportError):
    import pi_heif

    pi_heif.register_heif_opener()
    FORMATS.append("HEIF")

SUFFIXES = frozenset(
    f".{s}" for s in "jpg jpeg jfif mpo png webp avif gif bmp tif tiff heic heif".split()
)
HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

ValueRange = tuple[float | None, float | None]
"""The stored values that stand for black and for white, where the caller knows them."""


@dataclass(frozen=True)
class Header:
    """What a file's header says, before any pixel is decoded."""

    width: int
    height: int
    memory: int
    """An upper estimate of the bytes that decoding at full size holds at its peak."""


@dataclass(frozen=True)
class Picture:
    """Upright RGB pixels, perhaps reduced, and the (height, width) of the whole image."""

    pixels: Image.Image
    size: tuple[int, int]


def inspect_image(data: bytes, limits: Limits = DEFAULT_LIMITS) -> Header:
    """Refuse a file that is over a limit, or say what it will cost. No pixel is decoded."""
    image = open_image(data, limits)
    return Header(image.width, image.height, 16 * image.width * image.height)


def pages_of(file: Encoded) -> list[Page]:
    """The pages of a TIFF. Any other image has one."""
    with _decoding(), Image.open(io.BytesIO(read_bytes(file)), formats=FORMATS) as image:
        count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
    return [Page(file, index) for index in range(count)]


def open_image(data: bytes, limits: Limits = DEFAULT_LIMITS) -> Image.Image:
    """Read a file's header and check its size. No pixel is decoded."""
    with _decoding():
        try:
            image = Image.open(io.BytesIO(data), formats=FORMATS)
        except UnidentifiedImageError:
            raise UnsupportedImageError(_why_unknown(data)) from None
    limits.check_size(*image.size)
    return image


def read_picture(
    source: ImageSource,
    shrink_for: Resize | None = None,
    limits: Limits = DEFAULT_LIMITS,
    value_range: ValueRange = (None, None),
) -> Picture:
    """Decode an image's first frame.

    With `shrink_for`, a JPEG that the network would shrink anyway is decoded at reduced size.
    """
    if isinstance(source, Image.Image):
        image, shrink_for = source, None  # Reducing would alter the caller's object.
    elif isinstance(source, Samples):
        grey = source.values.shape[2] == 1
        image = Image.fromarray(source.values[..., 0] if grey else source.values)
    elif isinstance(source, Page):
        image = open_image(read_bytes(source.file), limits)
        image.seek(source.index)
    else:
        image = open_image(read_bytes(source), limits)
    if not image.width or not image.height:
        raise ImageError("the image has no pixels")

    with _decoding():
        size, draft = image.size, None
        if shrink_for:
            target = plan_resize(image.height, image.width, shrink_for).input_size[::-1]
            draft = image.draft(None, target)
        image.load()
        pixels = _to_rgb(image)
        if not draft:
            size = image.size
        elif draft[1][2:] != image.size:  # The last row or column reaches past the image.
            pixels = pixels.resize(target, Image.Resampling.BILINEAR, draft[1])
        if shrink_for and pixels.width * pixels.height > HUGE_PIXELS:
            pixels = pixels.resize(target, Image.Resampling.BILINEAR, reducing_gap=3)
        orientation = orientation_of(image)
    if orientation in UPRIGHT:
        pixels = pixels.transpose(UPRIGHT[orientation])
        pixels.info.clear()  # Or a later reader would turn it again.
    return Picture(pixels, size if orientation in (5, 6, 7, 8) else size[::-1])


def orientation_of(image: Image.Image) -> int:
    """EXIF's number, from 1 to 8. Ask a TIFF after loading, when Pillow has turned it itself."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):  # Viewers ignore broken EXIF too.
        return 1
    return orientation if orientation in UPRIGHT else 1


def find_images(folder: Path) -> list[Path]:
    """The image files anywhere under a folder, hidden ones aside."""
    return sorted(
        path for path in folder.rglob("[!.]*") if path.suffix.lower() in SUFFIXES and path.is_file()
    )


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (ImageError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise ImageTooLargeError(str(error)) from error
    except Exception as error:  # Pillow's decoders raise a dozen types on damaged files.
        raise ImageError(f"the image is damaged or cut off: {error}") from error


def _why_unknown(data: bytes) -> str:
    if not data:
        return "the image is empty"
    if data[4:11] in HEIF_BRANDS and "HEIF" not in FORMATS:
        return "this is a HEIC image: install frcnn-serve with its `heic` extra to read it"
    return f"this is not an image in a supported format ({', '.join(FORMATS)}), or it is damaged"


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image)
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scale deep greyscale by the depth that its values use: 12-bit data often sits in 16."""
    values = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
    hidden = values == image.info["transparency"] if "transparency" in image.info else None
    values -= min(values.min(), 0)
    peak = float(values.max())
    depths = (1, 8, 10, 12, 14, 16) if image.mode == "F" else (8, 10, 12, 14, 16)
    values *= 255 / next((2**bits - 1 for bits in depths if peak <= 2**bits - 0.5), peak)
    if hidden is not None:
        values[hidden] = 255
    return Image.fromarray(values.round(out=values).clip(0, 255, out=values).astype(np.uint8))
