"""Splitting a body, as it arrives, into its image and its text fields."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import unquote_plus

from fastapi import HTTPException
from python_multipart.multipart import Field, File, FormParser, parse_options_header

MAX_PARTS = 32
MAX_FIELD_BYTES = 1024
"""No option or key is longer, so a part that is longer must be the image."""
IMAGE_FIELD = "image"
FILE_NAME = re.compile(rb"(?!https?:)[^\0]{1,255}\.\w{3,4}")
HOW_TO_SEND = "send one file, as in `curl -F image=@photo.jpg`"
URL_ENCODED = re.compile(rb"[\w.-]{1,64}=[^=\r\n]|[\w.-]{1,32}=&")
"""How a URL-encoded form begins. In bare base64, only padding or a new line follows `=`."""


@dataclass
class Upload:
    """What a body holds."""

    images: list[bytes]
    """The raw body, or each file of a form. It may still be wrapped in base64 or JSON."""
    fields: dict[str, str]

    def take_image(self) -> bytes:
        """The one image. The upload lets go of it, so that unwrapping does not double memory."""
        if len(self.images) != 1:
            raise HTTPException(422, f"{HOW_TO_SEND}; this body has {len(self.images)}")
        return self.images.pop()

    def refuse_fields(self) -> None:
        """For a route that takes its options from the query alone."""
        if names := ", ".join(self.fields):
            raise HTTPException(
                422,
                f"the form may hold only the image, not {names}: options go in the query string",
            )


class UploadParser:
    """Reads a multipart form, a URL-encoded form or a raw body. Nothing touches the disk."""

    def __init__(self) -> None:
        self.fields: dict[str, str] = {}
        """The text fields that have arrived so far."""
        self._images: list[bytes] = []
        self._parts = 0
        self._raw = io.BytesIO()
        self._multipart: FormParser | None = None

    def expect(self, content_type: str) -> None:
        """Only multipart is taken from the content type, which is too often wrong otherwise."""
        if content_type.lower().startswith("multipart/"):
            with _as_bad_request():
                _, parameters = parse_options_header(content_type)
                self._multipart = FormParser(
                    "multipart/form-data",
                    self._on_field,
                    self._on_file,
                    boundary=parameters.get(b"boundary"),
                    config={"MAX_MEMORY_FILE_SIZE": float("inf")},
                )

    def write(self, chunk: bytes) -> None:
        """Take the next piece of the body."""
        if self._multipart is None:
            self._raw.write(chunk)
        else:
            with _as_bad_request():
                self._multipart.write(chunk)

    def finish(self) -> Upload:
        """What the whole body held."""
        if self._multipart is None:
            body, self._raw = self._raw.getvalue(), io.BytesIO()
            if URL_ENCODED.match(body) and is_text(body):
                for pair in filter(None, body.split(b"&", MAX_PARTS)):
                    name, _, value = pair.partition(b"=")
                    self._add(name, value, escaped=True)
            else:
                self._images.append(body)
        self.close()
        return Upload(self._images, self.fields)

    def close(self) -> None:
        """The multipart parser refers to itself, and so would keep its last part for long."""
        if self._multipart:
            self._multipart.parser = None
        self._multipart = None

    def _on_file(self, file: File) -> None:
        assert isinstance(file.file_object, io.BytesIO)
        # A browser sends an empty, nameless file for each file input that was left blank.
        if file.size or file.file_name:
            self._images.append(file.file_object.getvalue())
        self._check_count()

    def _on_field(self, field: Field) -> None:
        self._add(field.field_name or b"", field.value or b"")

    def _add(self, raw_name: bytes, value: bytes, escaped: bool = False) -> None:
        """A part with no file name is a text field, unless it can only be the image."""
        name = _text(raw_name[:MAX_FIELD_BYTES], escaped)
        if name == IMAGE_FIELD and FILE_NAME.fullmatch(value):
            raise HTTPException(422, f"{name} holds a file's name, not the file: {HOW_TO_SEND}")
        if name == IMAGE_FIELD or len(value) > MAX_FIELD_BYTES or not is_text(value):
            self._images.append(value)
        elif name in self.fields:
            raise HTTPException(422, f"{name} is given twice")
        else:
            self.fields[name] = _text(value, escaped)
        self._check_count()

    def _check_count(self) -> None:
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise HTTPException(413, f"the form is over the limit of {MAX_PARTS} parts")


def is_text(data: bytes) -> bool:
    """Whether this cannot be an image file. Every image format has zero bytes in its header."""
    return b"\0" not in data


def _text(data: bytes, escaped: bool) -> str:
    text = data.decode(errors="replace")
    return unquote_plus(text) if escaped else text


@contextmanager
def _as_bad_request() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise HTTPException(400, f"the multipart body is not valid: {error}") from error
