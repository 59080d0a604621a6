"""An image that was sent as text: base64 in its usual spellings, bare or inside JSON."""

import base64
import binascii
import io
import re
from codecs import BOM_UTF8
from contextlib import suppress

from fastapi import HTTPException
from pydantic import BaseModel, TypeAdapter

from frcnn.model.errors import explain
from frcnn.service.http.forms import is_text

MAX_JSON_BYTES = 16_000
"""Besides the image's own string. Parsed JSON can take over a hundred times its size in memory."""
JSON_START = re.compile(rb"(?:%b)?\s{0,1000}[{[]" % BOM_UTF8)
URL_START = re.compile(rb"https?://", re.IGNORECASE)
DATA_URL_START = re.compile(rb"\s{0,1000}data:[^,]{0,1000},", re.IGNORECASE)
FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
WHITE_SPACE = b" \t\r\n"
SLICE_BYTES = 256_000
"""The decoders hold the interpreter's lock, so they take a little at a time, and probes go on."""
JSON_STRING = TypeAdapter(bytes)


def unwrap[Body: BaseModel](
    data: bytes, schema: type[Body], field: str
) -> tuple[bytes, Body | None]:
    """The image file in a body and, if the body is JSON, the rest of it as `schema`.

    `field` is where `schema` holds the image. Content types are too often wrong to go by.
    """
    if not is_text(data):
        return data, None
    if JSON_START.match(data):
        text, body = _from_json(data.removeprefix(BOM_UTF8), schema, field)
        try:
            return _from_base64(text), body
        except binascii.Error as error:
            raise HTTPException(422, f"the image is not valid base64: {error}") from error
    with suppress(binascii.Error):
        return _from_base64(data.removeprefix(BOM_UTF8)) or data, None
    return data, None  # The decoder will say that this is no image.


def _from_json[Body: BaseModel](data: bytes, schema: type[Body], field: str) -> tuple[bytes, Body]:
    """Parse the image's string apart from all else, so that all else can be held to a limit."""
    start = end = 0
    opening = re.compile(rb'"%b"\s*:\s*"' % field.encode()).search(data, endpos=MAX_JSON_BYTES)
    if opening:
        start = opening.end()
        end = data.find(b'"', start)
        if end < 0:
            raise HTTPException(422, f"the JSON body is not valid: {field} has no closing quote")
    if len(data) - (end - start) > MAX_JSON_BYTES:
        raise HTTPException(
            413, f'the JSON is over the limit of {MAX_JSON_BYTES:,} bytes besides "{field}"'
        )
    try:
        body = schema.model_validate_json(data[:start] + data[end:])
        text = JSON_STRING.validate_json(data[start - 1 : end + 1]) if opening else b""
    except ValueError as error:
        raise HTTPException(422, f"the JSON body is not valid: {explain(error)}") from error
    if text and getattr(body, field):
        raise HTTPException(422, f"{field} is given twice")
    return text or getattr(body, field).encode(), body


def _from_base64(text: bytes) -> bytes:
    """Standard or URL-safe, padded or not, over lines, percent-encoded, or as a `data:` URL."""
    if b"%" in text:
        text = _unquoted(text.rstrip(b"=" + WHITE_SPACE))
    if URL_START.match(text):
        raise HTTPException(422, "URLs are never fetched: send the image itself")
    prefix = DATA_URL_START.match(text)
    image, carried = io.BytesIO(), b""
    for start in range(prefix.end() if prefix else 0, len(text), SLICE_BYTES):
        piece = carried + text[start : start + SLICE_BYTES].translate(FROM_URL_SAFE, WHITE_SPACE)
        digits = len(piece.rstrip(b"="))
        whole_groups = digits - digits % 4
        image.write(base64.b64decode(piece[:whole_groups], validate=True))
        carried = piece[whole_groups : digits + 1]  # One padding sign spoils any digits after it.
    last = carried.rstrip(b"=")
    image.write(base64.b64decode(last + b"=" * (-len(last) % 4), validate=True))
    return image.getvalue()


def _unquoted(text: bytes) -> bytes:
    """Undo percent-encoding, which is quoted-printable with another sign.

    That decoder works in one pass, where urllib's would make an object for each escape.
    """
    plain, start = io.BytesIO(), 0
    while start < len(text):
        end = start + SLICE_BYTES
        cut_escape = text.find(b"%", end - 2, end)
        end = end if cut_escape < 0 else cut_escape
        plain.write(binascii.a2b_qp(text[start:end].replace(b"%", b"=")))
        start = end
    return plain.getvalue()
