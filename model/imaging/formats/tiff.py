"""TIFF. Pillow decodes ordinary pictures, and tifffile those with deep samples or several bands."""

import io
import math
from functools import partial

from PIL import ExifTags
from tifffile import FILETYPE, TiffFile, TiffPage

from frcnn.model.imaging.formats import rasters
from frcnn.model.imaging.formats.base import (
    MAX_PARTS,
    PILLOW_BYTES,
    Opened,
    check_coded_pixels,
    check_count,
    damaged,
    from_pillow,
    open_with_pillow,
)
from frcnn.model.imaging.limits import Limits

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_DIRECTORY_BYTES = 4_000_000
"""What tifffile may read of a page's tags. The places of 100,000 tiles take 1.6 MB."""
MAX_TAG_NUMBERS = 250_000
"""In all of a page's tags together. Pillow makes an object of each."""
BYTE_TYPES = (1, 2, 7)
OFFSET_TAGS = (273, 324)
"""Those that say where the strips and the tiles are."""
LAYOUT_TAGS = (256, 257, 258, 259, 277, 278, 279, 284, 322, 323, 325, *OFFSET_TAGS)
"""Those that a decoder's cost depends on."""
DIRECTORY_BYTES = 4096
"""More than the entries of a real directory take."""


class _MeteredFile(io.BytesIO):
    """Counts what is read, since any number of tags can point at the same large value."""

    bytes_read = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self.bytes_read += size if size is not None and size >= 0 else MAX_DIRECTORY_BYTES
        check_count(self.bytes_read, MAX_DIRECTORY_BYTES, "bytes of TIFF tags")
        return super().read(size)


def open_tiff(data: bytes, limits: Limits, index: int = 0) -> Opened:
    """Check one page of a TIFF."""
    file = _MeteredFile(data)  # It must be closed: tifffile's cycles would keep it in memory.
    with file, _open(file) as tiff:
        file.bytes_read -= index * DIRECTORY_BYTES  # The pages on the way are not charged to it.
        page = tiff.pages[index].aspage()
        size = page.imagewidth, page.imagelength
        limits.check_size(*size)
        _check_tags(page, len(data))
        _check_segments(page, len(data))
        segment_bytes = math.prod(page.chunks) * (page.dtype.itemsize if page.dtype else 8)
        if rasters.is_raster(page):
            orientation = page.tags.valueof(ExifTags.Base.Orientation)
            orientation = int(orientation) if orientation in range(1, 9) else 1
            page.init_decode()  # It may read tags, and the file is about to be closed.
            decode = partial(rasters.decode, page, data, rasters.nodata_of(page))
            return Opened(size, orientation, rasters.memory_for(page, segment_bytes), decode)
    image = open_with_pillow(data, "TIFF", limits)
    image.seek(index)
    # libtiff holds a strip or tile as stored, and for some colour spaces as RGBA too.
    segment_pixels = _segment_pixels(page)
    return from_pillow(image, 1, segment_bytes + PILLOW_BYTES * segment_pixels)  # Pillow turns it.


def page_indices(data: bytes) -> list[int]:
    """The directories that are pages: the first, and any other that is no overview or mask."""
    indices, seen = [], set()
    with io.BytesIO(data) as file, _open(file) as tiff:
        for index, page in enumerate(tiff.pages):
            if page.offset in seen:
                break
            seen.add(page.offset)
            check_count(len(seen), MAX_PARTS, "TIFF pages")
            if not index or not page.aspage().subfiletype & (FILETYPE.REDUCEDIMAGE | FILETYPE.MASK):
                indices.append(index)
    return indices


def _open(file: io.BytesIO) -> TiffFile:
    """Open it as a plain TIFF. For these vendors' formats, tifffile would read every page."""
    return TiffFile(file, is_lsm=False, is_ndpi=False, is_scanimage=False)


def _check_tags(page: TiffPage, file_bytes: int) -> None:
    tags = page.tags.values()
    numbers = sum(
        tag.count for tag in tags if tag.dtype not in BYTE_TYPES or tag.code in LAYOUT_TAGS
    )
    check_count(numbers, MAX_TAG_NUMBERS, "numbers in TIFF tags")
    if sum(tag.valuebytecount for tag in tags) > file_bytes + MAX_DIRECTORY_BYTES:
        raise damaged("its tags overlap")
    for code in LAYOUT_TAGS:  # Each decoder might believe a different one.
        if len({tag.value for tag in page.tags.getall(code) or ()}) > 1:
            raise damaged(f"it has two values for tag {code}")


def _check_segments(page: TiffPage, file_bytes: int) -> None:
    """Segments are the strips or the tiles."""
    needed = math.prod(page.chunked)
    listed = max((tag.count for tag in page.tags if tag.code in OFFSET_TAGS), default=1)
    check_count(max(needed, listed), MAX_PARTS, "TIFF strips or tiles")
    planes = page.shaped[0]
    coded_pixels = max(needed, listed) * _segment_pixels(page) // planes
    check_coded_pixels(coded_pixels, (page.imagewidth, page.imagelength))

    places = list(zip(page.dataoffsets, page.databytecounts, strict=False))
    if len(page.dataoffsets) < needed or any(start >= file_bytes for start, _ in places):
        raise damaged("some of its strips or tiles are missing")
    # Blank tiles may share their bytes, but none needs many more than its pixels would.
    stored_bytes = sum(min(count, file_bytes - start) for start, count in places)
    if stored_bytes > 2 * file_bytes + page.nbytes:
        raise damaged("its strips or tiles overlap")


def _segment_pixels(page: TiffPage) -> int:
    if page.is_tiled:
        return page.tiledepth * page.tilelength * page.tilewidth
    return page.rowsperstrip * page.imagewidth
