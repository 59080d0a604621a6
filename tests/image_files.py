"""Image files that Pillow cannot write, built from their standards."""

import io
import struct
import zlib

import numpy as np
import tifffile


def tiff_of(values, **options):
    file = io.BytesIO()
    if values.ndim == 3:
        options.setdefault("photometric", "rgb")
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


def with_tiff_tags(data, **values):
    file = io.BytesIO(data)
    with tifffile.TiffFile(file) as tiff:
        for name, value in values.items():
            tiff.pages[0].tags[name].overwrite(value)
    return file.getvalue()


def png_chunk(kind, body=b""):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def with_png_chunks(data, chunks):
    """After the header, which ends at byte 33."""
    return data[:33] + chunks + data[33:]


def png_of(values):
    """A 16-bit PNG of (H, W) or (H, W, C) values."""
    height, width, channels = np.atleast_3d(values).shape
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    header = struct.pack(">IIBBBBB", width, height, 16, colour_type, 0, 0, 0)
    rows = b"".join(b"\0" + row.tobytes() for row in values.astype(">u2"))
    chunks = ((b"IHDR", header), (b"IDAT", zlib.compress(rows, 1)), (b"IEND", b""))
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks)
