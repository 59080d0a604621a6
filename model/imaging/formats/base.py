"""What every format gives back, and what the formats share."""

import io
from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image

from frcnn.model.errors import ImageError, ImageTooLargeError
from frcnn.model.imaging.limits import Limits
from frcnn.model.imaging.sources import Samples

PILLOW_BYTES = 4
"""What Pillow holds for a colour pixel, with or without alpha."""
MAX_PARTS = 100_000
"""Chunks, blocks, strips or tiles in one file. That is more than one for each row of pixels."""
MAX_EXIF_BYTES = 65_536
"""What is parsed of EXIF: all that a JPEG can hold. The orientation comes near the start."""
CODED_RATIO, CODED_ALLOWANCE = 4, 32_000_000
"""Tiles that pass the image's edge, and an alpha plane, add to the pixels that are decoded."""

Draft = tuple[str, tuple[int, int, float, float]] | None


@dataclass(frozen=True)
class Opened:
    """A file whose structure has been checked. No pixel of it is decoded yet."""

    size: tuple[int, int]
    """Width and height, before `orientation` is applied."""
    orientation: int
    memory: int
    """An upper estimate of the bytes held at the peak, on the way to upright RGB pixels."""
    decode: Callable[[], Image.Image | Samples]
    draft: Callable[[None, tuple[int, int]], Draft] | None = None
    """Pillow's `draft`, for a format that can be decoded at reduced size."""


class _SharedFile(io.BytesIO):
    """Pillow measures a file by its buffer, for which a plain `BytesIO` would copy the bytes."""

    def getbuffer(self) -> memoryview:
        return memoryview(self.getvalue())


def open_with_pillow(data: bytes, name: str, limits: Limits) -> Image.Image:
    """Read a header with one of Pillow's decoders, and check the image's size."""
    if Image.MAX_IMAGE_PIXELS is not None:
        # Pillow's own limit must not undercut ours, and it holds AVIF frames to half of it.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, 2 * limits.max_pixels)
    image = Image.open(_SharedFile(data), formats=[name])
    limits.check_size(*image.size)
    if exif := image.info.get("exif"):
        image.info["exif"] = exif[:MAX_EXIF_BYTES]
    return image


def from_pillow(image: Image.Image, orientation: int, decoder_bytes: int = 0) -> Opened:
    """An image that Pillow decodes. `decoder_bytes` is what it holds besides the image."""
    pixels = image.width * image.height
    # Rendering may hold the decoded image, an RGB copy and a turned or transparent copy.
    copies = 2 if image.mode == "RGB" and not image.has_transparency_data else 3
    memory = max(copies * PILLOW_BYTES * pixels, PILLOW_BYTES * pixels + decoder_bytes)

    def decode() -> Image.Image:
        file = getattr(image, "fp", None)
        image.load()
        if file:
            file.close()  # Or the pixels of a format with frames would keep the file in memory.
        return image

    return Opened(image.size, orientation, memory, decode)


def check_count(count: int, limit: int, what: str) -> None:
    """Refuse a file that has too many of something."""
    if count > limit:
        raise ImageTooLargeError(f"the image is over the limit of {limit:,} {what}")


def check_coded_pixels(coded: int, size: tuple[int, int]) -> None:
    """Refuse a file whose tiles or frames hold far more pixels than the image shows."""
    limit = CODED_RATIO * size[0] * size[1] + CODED_ALLOWANCE
    if coded > limit:
        raise ImageTooLargeError(
            f"the image's tiles or frames hold {coded:,} pixels, over the limit of {limit:,} "
            f"for an image of {size[0]}×{size[1]}"
        )


def damaged(cause: object) -> ImageError:
    """The error for a file that cannot be right."""
    return ImageError(f"the image is damaged or cut off: {cause}")
