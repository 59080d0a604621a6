"""The TIFF pages that hold measurements: deep samples, or bands with no stated colours."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from frcnn.model.errors import UnsupportedImageError
from frcnn.model.imaging.formats.base import PILLOW_BYTES, check_count, damaged
from frcnn.model.imaging.sources import Samples

GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
GDAL_NODATA = 42113
COMPRESSIONS = (
    COMPRESSION.NONE,
    COMPRESSION.LZW,
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.DEFLATE,
    COMPRESSION.PACKBITS,
    COMPRESSION.LZMA,
    COMPRESSION.ZSTD,
)
"""Those that stop at a segment's stated size. The others hold images with sizes of their own."""
MAX_BYTES = 4_000_000_000
"""Of all bands together. Those that are not used may have to be decoded too."""


def is_raster(page: TiffPage) -> bool:
    """Whether Pillow would refuse a page, or lose bands or bits of it."""
    if page.dtype is None or page.photometric not in (*GREY, PHOTOMETRIC.RGB):
        return False
    is_deep = page.dtype not in (np.uint8, np.bool_)
    has_bands = page.samplesperpixel > (1 if page.photometric in GREY else 3)
    if page.compression in COMPRESSIONS and page.dtype.kind != "c":
        check_count(page.nbytes, MAX_BYTES, "bytes of TIFF samples")
        return is_deep or (has_bands and page.bitspersample == 8)
    if is_deep or (page.photometric in GREY and page.samplesperpixel > 2):
        compression = getattr(page.compression, "name", page.compression)
        raise UnsupportedImageError(
            f"a TIFF with {page.samplesperpixel} × {page.dtype} samples and {compression} "
            "compression is not read: save real numbers with LZW, Deflate or Zstandard"
        )
    return False


def nodata_of(page: TiffPage) -> float | None:
    """The value that GDAL's tag gives to pixels with no measurement."""
    with suppress(TypeError, ValueError):
        return float(page.tags.valueof(GDAL_NODATA))
    return None


def memory_for(page: TiffPage, segment_bytes: int) -> int:
    """The bytes held at the peak: the bands that are used, and a segment or the RGB pixels."""
    assert page.dtype is not None
    pixels = page.imagewidth * page.imagelength
    kept_bytes = len(_bands(page)) * page.dtype.itemsize * pixels
    # A segment is copied to unpack its bits or to swap its bytes.
    is_copied = page.bitspersample not in (8, 16, 32, 64) or page.parent.byteorder == ">"
    decoder_bytes = 0 if page.is_final else (1 + is_copied) * segment_bytes
    # The samples are let go before the RGB pixels are turned.
    rgb_bytes = PILLOW_BYTES * pixels
    return max(kept_bytes + max(decoder_bytes, rgb_bytes), 2 * rgb_bytes)


def decode(page: TiffPage, data: bytes, nodata: float | None) -> Samples:
    """The first band as grey, or the first three as RGB, and any alpha band."""
    return Samples(
        _read_bands(page, data, _bands(page)),
        nodata=nodata,
        white_is_zero=page.photometric == PHOTOMETRIC.MINISWHITE,
        premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
    )


def _bands(page: TiffPage) -> list[int]:
    first_extra = page.samplesperpixel - len(page.extrasamples)
    alpha = [first_extra + i for i, kind in enumerate(page.extrasamples) if kind in ALPHA]
    colours = [band for band in range(page.samplesperpixel) if band not in alpha]
    return colours[: 3 if len(colours) >= 3 else 1] + alpha[:1]


def _read_bands(page: TiffPage, data: bytes, bands: list[int]) -> NDArray[Any]:
    """(H, W, C) samples. Unlike tifffile's `asarray`, this never holds the other bands."""
    assert page.dtype is not None
    planes, depth, height, width, per_pixel = page.shaped
    if depth > 1:
        raise UnsupportedImageError("a TIFF volume is not read: save its slices as pages")
    if page.is_final:  # The samples lie in the file as they would in an array.
        stored_type = page.dtype.newbyteorder(page.parent.byteorder)
        flat = np.frombuffer(data, stored_type, math.prod(page.shaped), page.dataoffsets[0])
        planes_last = np.moveaxis(flat.reshape(planes, height, width, per_pixel), 0, -1)
        stored = planes_last.reshape(height, width, -1)
        return stored[..., : len(bands)] if bands[-1] == len(bands) - 1 else stored[..., bands]

    if len(page.databytecounts) < math.prod(page.chunked):
        raise damaged("the sizes of its strips or tiles are missing")
    values, file = np.empty((height, width, len(bands)), page.dtype), memoryview(data)
    for index in range(math.prod(page.chunked)):
        start, count = page.dataoffsets[index], page.databytecounts[index]
        coded: Any = file[start : start + count] if start and count else None
        segment, (plane, _, top, left, _), (_, rows, columns, _) = page.decode(coded, index)
        target = values[top : top + rows, left : left + columns]
        if segment is None:  # GDAL leaves out a tile that holds no data.
            segment = np.full((1, rows, columns, per_pixel), page.nodata, page.dtype)
        for channel, band in enumerate(bands):
            if planes == 1 or band == plane:
                target[..., channel] = segment[0, : height - top, : width - left, band - plane]
    return values
