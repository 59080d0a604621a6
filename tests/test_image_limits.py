"""A file that would cost more than its pixels is refused from its header, by the limit's name."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from frcnn.model.errors import ImageError, ImageTooLargeError
from frcnn.model.imaging.decoding import inspect_image, read_picture
from frcnn.model.imaging.limits import Limits
from tests.image_files import png_chunk, tiff_of, with_png_chunks, with_tiff_tags
from tests.support import COFFEE, encoded

PHOTO = Image.open(io.BytesIO(COFFEE.read_bytes())).convert("RGB").resize((160, 112))
SMALL = np.array(PHOTO)
GIF_FRAME = b"," + struct.pack("<4H", 0, 0, 55_000, 55_000) + b"\0\2\0;"


def repeated_scans():
    data = encoded(PHOTO, "JPEG", progressive=True)
    return data[:-2] + data[data.rindex(b"\xff\xda") : -2] * 100 + data[-2:]


def jpeg_with(segments):
    return b"\xff\xd8" + segments + encoded(PHOTO, "JPEG")[2:]


def webp_with(chunks):
    body = encoded(PHOTO, "WEBP", exif=b"II*\0")[8:] + chunks
    return b"RIFF" + struct.pack("<I", len(body)) + body


def rle_bmp(width, height, bits, runs):
    header = struct.pack("<IiiHHI12xII", 40, width, height, 1, bits, {8: 1, 4: 2}[bits], 2, 0)
    return b"BM" + struct.pack("<I4xI", 0, 62) + header + b"\1\2\3\0\4\5\6\0" + runs


def avif_with_a_larger_frame():
    """The AV1 sequence header is made to say 16,384 on each side."""
    data = encoded(Image.new("L", (8200, 8)), "AVIF", speed=10)
    start = data.index(b"\x12\x00\x0a", data.index(b"mdat")) + 4
    bits = "0001100000" + "1101" * 2 + "1" * 28 + "00"
    return data[:start] + int(bits, 2).to_bytes(6) + data[start + 6 :]


def tiff_with_tags_on_one_value():
    entries = struct.pack("<HHII", 273, 4, 250_000, 8) * 4000
    directory = struct.pack("<H", 4000) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 1_000_008) + bytes(1_000_000) + directory


COSTLY = {
    "120,000,000 pixels": lambda: b"GIF89a\1\0\1\0\0\0\0!\xf9\4\x08\0\0\0\0" + GIF_FRAME,
    "100,000 GIF blocks": lambda: b"GIF89a\1\0\1\0\0\0\0" + b"!\xfe\1x\0" * 40_000 + GIF_FRAME,
    "64 JPEG scans": repeated_scans,
    "20,000 JPEG segments": lambda: jpeg_with(b"\xff\xfe\0\2" * 21_000),
    "65,536 bytes of JPEG tables": lambda: jpeg_with((b"\xff\xdb\0\x43\0" + b"\1" * 64) * 1100),
    "100,000 PNG chunks": lambda: with_png_chunks(encoded(PHOTO), png_chunk(b"IDAT") * 100_000),
    "100,000 WebP chunks": lambda: webp_with(b"JUNK\0\0\0\0" * 100_000),
    "4,000,000 bytes for a run-length": lambda: rle_bmp(9, 9, 8, bytes(4_000_000)),
    "4,000,000 pixels for a 4-bit": lambda: rle_bmp(9000, 9000, 4, b"\xff\1"),
    "for an image of 8200×8": avif_with_a_larger_frame,
    "for an image of 160×112": lambda: with_tiff_tags(
        tiff_of(SMALL, tile=(256, 256), compression="zlib"), TileWidth=45_056, TileLength=45_056
    ),
    "100,000 TIFF strips or tiles": lambda: with_tiff_tags(
        tiff_of(SMALL, tile=(16, 16)), ImageWidth=9000, ImageLength=9000
    ),
    "4,000,000 bytes of TIFF tags": tiff_with_tags_on_one_value,
    "250,000 numbers": lambda: tiff_of(SMALL, extratags=[(60_000, "I", 250_001, [0] * 250_001)]),
    "2,040 MB": lambda: with_tiff_tags(
        tiff_of(SMALL / 255), ImageWidth=10_000, ImageLength=10_000, RowsPerStrip=10_000
    ),
}


@pytest.mark.parametrize("limit", COSTLY)
def test_a_costly_file_is_refused_before_decoding(limit):
    with pytest.raises(ImageTooLargeError, match=limit):
        inspect_image(COSTLY[limit]())


def test_a_heic_with_outsize_tiles_is_refused(shared):
    pytest.importorskip("pi_heif")
    data = (shared / "image-files/pillow_heif/pug.heic").read_bytes()
    tile, outsize = (b"ispe" + struct.pack(">3I", 0, side, side) for side in (512, 8192))
    with pytest.raises(ImageTooLargeError, match="tiles or frames"):
        inspect_image(data.replace(tile, outsize))


def test_metadata_that_does_not_bear_on_the_pixels_is_never_unpacked():
    bomb = zlib.compress(bytes(5_000_000))
    chunks = png_chunk(b"iCCP", b"p\0\0" + bomb) + png_chunk(b"zTXt", b"Comment\0\0" + bomb) * 99
    assert (np.array(read_picture(with_png_chunks(encoded(PHOTO), chunks)).pixels) == SMALL).all()


def test_a_video_after_a_jpeg_is_not_counted_as_scans():
    data = encoded(PHOTO, "JPEG", progressive=True)
    assert read_picture(data + b"\xff\xda" * 500).pixels == read_picture(data).pixels


def test_missing_tiff_strips_are_not_filled_in():
    data = tiff_of(SMALL.astype("u2"), rowsperstrip=8, compression="zlib")
    for broken in (with_tiff_tags(data, ImageLength=200), data[:-9], data[: len(data) // 2]):
        with pytest.raises(ImageError, match="damaged or cut off"):
            read_picture(broken)


def test_raised_limits_take_a_larger_scene():
    sides = {"ImageWidth": 20_000, "ImageLength": 20_000, "RowsPerStrip": 20_000}
    data = with_tiff_tags(tiff_of(SMALL), **sides)
    with pytest.raises(ImageTooLargeError, match="20000×20000"):
        inspect_image(data)
    assert inspect_image(data, Limits(max_pixels=400_000_000)).memory > 4 * 400_000_000
