"""The forms in which a caller may give an image."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from frcnn.model.errors import ImageError, OptionError

Channels = Literal["rgb", "bgr"]
Encoded = bytes | str | os.PathLike[str]
"""An image file's bytes, or its path."""


@dataclass(frozen=True)
class Page:
    """One page of a TIFF, by the index of its directory in the file."""

    file: Encoded
    index: int


@dataclass(frozen=True)
class Samples:
    """(H, W, C) values of any depth: grey or RGB, perhaps followed by alpha."""

    values: NDArray[Any]
    nodata: float | None = None
    """The value of a sample that holds no measurement."""
    transparent: int | tuple[int, ...] | None = None
    """The colour that a PNG names as transparent."""
    white_is_zero: bool = False
    premultiplied: bool = False
    """Whether the colours are already multiplied by alpha."""


ImageSource = Encoded | Page | Samples | Image.Image
"""What the decoder takes."""
ImageInput = ImageSource | NDArray[Any] | IO[bytes] | bytearray | memoryview
"""What `Detector.detect` takes."""


def as_source(image: ImageInput, channels: Channels | None = None) -> ImageSource:
    """Check a caller's image, read it if it is an open file, and put an array in RGB order."""
    if channels not in (None, "rgb", "bgr"):
        raise OptionError(f'channels must be "rgb" or "bgr", not {channels!r}')
    if isinstance(image, np.ndarray):
        return _from_array(image, channels)
    if isinstance(image, bytes | str | os.PathLike | Page | Samples | Image.Image):
        return image
    if isinstance(image, bytearray | memoryview):
        return bytes(image)
    if isinstance(image, io.TextIOBase):
        raise TypeError('the image file is open as text: open it with mode "rb"')
    if hasattr(image, "read") and hasattr(image, "close"):
        if hasattr(image, "seekable") and image.seekable():
            image.seek(0)  # As Pillow does, since a buffer that was just written is at its end.
        return image.read()
    raise TypeError(
        "an image is a path, a file's bytes, an open binary file, a Pillow image or a NumPy "
        f"array, not {type(image).__name__}"
    )


def snapshot(source: ImageSource) -> ImageSource:
    """A source that stays as it is, though the caller reuses or closes the original."""
    if isinstance(source, Samples):
        return Samples(source.values.copy())
    return source.copy() if isinstance(source, Image.Image) else source


def read_bytes(file: Encoded) -> bytes:
    """The bytes themselves, or those of the file at a path."""
    return file if isinstance(file, bytes) else Path(file).read_bytes()


def _from_array(array: NDArray[Any], channels: Channels | None) -> Samples:
    values = array[..., None] if array.ndim == 2 else array
    if values.ndim != 3 or values.shape[2] not in (1, 3, 4) or values.dtype.kind not in "buif":
        raise ImageError(
            "an image array holds numbers in the shape H×W, H×W×3 or H×W×4, "
            f"but this one holds {array.dtype} in the shape {array.shape}"
        )
    if values.shape[2] == 1 or channels == "rgb":
        return Samples(values)
    if channels is None:
        raise OptionError(
            "say which order the array's colours are in: channels=\"bgr\" for OpenCV's arrays, "
            'or channels="rgb" for those of Pillow and most other libraries'
        )
    return Samples(values[..., ::-1] if values.shape[2] == 3 else values[..., [2, 1, 0, 3]])
