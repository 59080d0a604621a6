"""Requests that are cheap to send and could be dear to answer, and the largest legal images."""

import io
import math
import socket
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, repeat

import numpy as np
import tifffile
from PIL import Image, TiffImagePlugin

from benchmarks.harness import FORM, FORM_START, KEY, Server
from tests.support import ASTRONAUT, encoded

MB = 1_000_000
LARGEST_BODY = 63 * MB
Send = Callable[[Server, ExitStack], str]
"""Sends a request and gives its status. Connections that stay open go on the stack."""


def head(path: str, *headers: str, key: str = KEY) -> bytes:
    lines = [f"POST {path} HTTP/1.1", "Host: x", f"X-API-Key: {key}", *headers]
    return ("\r\n".join(lines) + "\r\n\r\n").encode()


def connect(server: Server, connections: ExitStack, pieces: Iterable[bytes]) -> socket.socket:
    """A connection that has sent these pieces, or as many as the server would take."""
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=300)
    connections.enter_context(connection)
    with suppress(ConnectionError):
        for piece in pieces:
            connection.sendall(piece)
    return connection


def streamed(pieces: Callable[[], Iterable[bytes]]) -> Send:
    def send(server: Server, connections: ExitStack) -> str:
        with connect(server, connections, pieces()) as connection, suppress(ConnectionError):
            return connection.recv(12)[9:].decode()
        return "closed"

    return send


def posted(body: bytes, path: str = "/detect", *headers: str) -> Send:
    return streamed(lambda: [head(path, f"Content-Length: {len(body)}", *headers), body])


def stalled_uploads(count: int) -> Send:
    """Bodies with no key that stop just short of their end."""
    start = head("/v1/vision/detection", f"Content-Length: {64 * MB}", key="")

    def send(server: Server, connections: ExitStack) -> str:
        for _ in range(count):
            connect(server, connections, [start, *[bytes(MB)] * 63])
        return "stalled"

    return send


def leaving_clients(count: int) -> Send:
    """Each asks for 100 tiles, and leaves while its first step runs."""
    image = encoded(Image.open(ASTRONAUT).resize((490, 490)), "JPEG")
    request = [head("/detect?tile=64", f"Content-Length: {len(image)}"), image]

    def send(server: Server, connections: ExitStack) -> str:
        for _ in range(count):
            with connect(server, connections, request):
                for _ in range(10):
                    server.send("/healthz")
        return "left"

    return send


def unread_answers(count: int) -> Send:
    def send(server: Server, connections: ExitStack) -> str:
        connect(
            server, connections, [b"GET /static/sample.jpg HTTP/1.1\r\nHost: x\r\n\r\n" * count]
        )
        return "unread"

    return send


def gif_with_disposal(side: int) -> bytes:
    """Pillow prepares the background that a frame is to be replaced by as soon as it opens it."""
    screen = b"GIF89a" + struct.pack("<2H3B", side, side, 0x80, 0, 0) + bytes(6)
    control = b"\x21\xf9\x04\x08" + bytes(4)
    return screen + control + b"," + struct.pack("<4HB", 0, 0, side, side, 0) + b"\2\2\x44\1\0;"


def flat_webp(side: int) -> bytes:
    """A lossless image of one colour takes no bits for its pixels, so any size fits its data."""
    file = bytearray(encoded(Image.new("RGB", (1, 1), "teal"), "WEBP", lossless=True))
    file[21:25] = struct.pack("<I", (side - 1) | (side - 1) << 14)
    return bytes(file)


def tiff_with_one_tile(tile_bytes: int) -> bytes:
    """16×16 pixels in the corner of a huge tile of zeros."""
    side, packer = math.isqrt(tile_bytes) // 16 * 16, zlib.compressobj()
    first, further = (packer.compress(bytes(MB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "12")
    tile = first + further * (tile_bytes // MB)
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.update({256: 16, 257: 16, 258: 8, 259: 8, 262: 1, 322: side, 323: side})
    tags.update({324: 8, 325: len(tile)})
    tile += bytes(len(tile) % 2)
    return b"II*\0" + struct.pack("<I", 8 + len(tile)) + tile + tags.tobytes(8 + len(tile))


def jpeg_with_scans(count: int) -> bytes:
    file = encoded(Image.new("L", (8000, 8000)), "JPEG", progressive=True)
    last_scan = file[file.rindex(b"\xff\xda") : -2]
    return file[:-2] + last_scan * count + file[-2:]


def png_with_chunks(count: int) -> bytes:
    file, after_header = encoded(Image.new("RGB", (16, 16))), 33
    empty = struct.pack(">I4sI", 0, b"abCd", zlib.crc32(b"abCd"))
    return file[:after_header] + empty * count + file[after_header:]


def strip_of_photographs(height: int) -> bytes:
    return encoded(Image.open(ASTRONAUT).resize((65_500, height)), "JPEG", quality=30)


def costly_requests(times: int, only: str) -> Iterator[tuple[str, Send]]:
    """Each request at `times` its reported size, or as near as the upload limit allows."""

    def filled(piece: bytes, megabytes: float) -> bytes:
        return piece * int(min(times * megabytes * MB, LARGEST_BODY) // len(piece))

    def keys() -> bytes:
        return b",".join(b'"%x":0' % key for key in range(len(filled(b'"abcdef":0,', 32)) // 11))

    small = times == 1
    many_boxes = f"/draw?score_threshold=0&proposals=true&max_detections={1000 * times}"
    chunked = head("/detect", "Transfer-Encoding: chunked")
    multipart = f"Content-Type: {FORM['Content-Type']}"
    makers: dict[str, Callable[[], Send]] = {
        "JSON with many keys": lambda: posted(b"{" + keys() + b"}"),
        "JSON with nested lists": lambda: posted(b'{"image":[' + filled(b"[[]],", 48) + b"0]}"),
        "Malformed JSON": lambda: posted(b'{"image": "' + filled(b"A", 6.3)),
        "Malformed base64": lambda: posted(b'{"image": "' + filled(b"A", 6.3) + b'!"}'),
        "A form of percent signs": lambda: posted(b"image=" + filled(b"%2F", 6.3)),
        "A form of many parts": lambda: posted(
            filled(FORM_START + b"\r\n", 6.3), "/detect", multipart
        ),
        "A form with no parts": lambda: posted(filled(b"\r\n--frcnn-", 6.3), "/detect", multipart),
        "GIF with disposal": lambda: posted(gif_with_disposal(55_000 if small else 65_535)),
        "Flat WebP on /draw": lambda: posted(flat_webp(10_950 if small else 16_383), "/draw"),
        "TIFF with one huge tile": lambda: posted(tiff_with_one_tile(1900 * MB * times)),
        "JPEG with repeated scans": lambda: posted(jpeg_with_scans(1000 * times)),
        "PNG with empty chunks": lambda: posted(png_with_chunks(500_000 * times)),
        "PNG of 400 megapixels": lambda: posted(encoded(Image.new("1", (20_000, 20_000)))),
        "Many boxes on a strip": lambda: posted(
            strip_of_photographs(200 if small else 1800), many_boxes
        ),
        "A huge header": lambda: streamed(
            lambda: chain([b"GET / HTTP/1.1\r\nX: "], repeat(b"a" * MB, 100 * times))
        ),
        "A huge chunked body": lambda: streamed(
            lambda: chain([chunked], repeat(b"%x\r\n%b\r\n" % (MB, bytes(MB)), 100 * times))
        ),
        "Chunks of one byte": lambda: streamed(lambda: [chunked, filled(b"1\r\na\r\n", 6.3)]),
        "Stalled uploads with no key": lambda: stalled_uploads(8 * times),
        "Tiles for a client that leaves": lambda: leaving_clients(times),
        "Pipelined GETs that are never read": lambda: unread_answers(200 * times),
    }
    return ((name, make()) for name, make in makers.items() if only in name)


def gradient(side: int, mode: str) -> Image.Image:
    return Image.radial_gradient("L").convert(mode).resize((side, side), Image.Resampling.NEAREST)


def deep_tiff(side: int, dtype: str, bands: int) -> bytes:
    row = np.linspace(0, 4000, side).astype(dtype)
    values = np.broadcast_to(row[None, :, None], (side, side, bands)).squeeze()
    file, photometric = io.BytesIO(), "rgb" if bands == 3 else "minisblack"
    tifffile.imwrite(file, values, photometric=photometric, compression="zstd", rowsperstrip=256)
    return file.getvalue()


LARGEST: dict[str, Callable[[int], bytes]] = {
    "JPEG": lambda side: encoded(gradient(side, "RGB"), "JPEG"),
    "JPEG, progressive CMYK": lambda side: encoded(
        gradient(side, "CMYK"), "JPEG", progressive=True
    ),
    "PNG with alpha": lambda side: encoded(gradient(side, "RGBA"), compress_level=1),
    "PNG, 16 bits": lambda side: encoded(gradient(side, "I;16"), compress_level=1),
    "WebP": flat_webp,
    "AVIF": lambda side: encoded(gradient(side, "RGB"), "AVIF", speed=10),
    "GIF": lambda side: encoded(gradient(side, "P"), "GIF", transparency=0),
    "BMP": lambda side: encoded(gradient(side, "1"), "BMP"),
    "TIFF, 16-bit colour": lambda side: deep_tiff(side, "uint16", 3),
    "TIFF, float": lambda side: deep_tiff(side, "float32", 1),
}
"""How to make an image of each format, from the length of its side."""
