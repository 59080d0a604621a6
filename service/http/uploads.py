"""Reading a request's body, within limits that hold while it streams."""

import asyncio
import base64
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from fastapi import HTTPException, Request
from pydantic import BaseModel
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from frcnn.model.errors import explain
from frcnn.service.scheduler import UnavailableError
from frcnn.service.settings import MEGA, Settings

Body = TypeVar("Body", bound=BaseModel)
HANG_UP = {"Connection": "close"}
"""Without this, the server would go on reading the rest of a refused body."""


@dataclass(frozen=True)
class Upload:
    """The raw body or a multipart body's one file, and any text fields beside it."""

    data: bytes
    fields: dict[str, str] = field(default_factory=dict)

    def as_json(self, schema: type[Body]) -> Body | None:
        """The body as `schema`, if it is JSON. Content types are too often wrong to go by."""
        if not self.data[:64].lstrip().startswith(b"{"):
            return None
        try:
            return schema.model_validate_json(self.data)
        except ValueError as error:
            raise HTTPException(422, f"the JSON body is not valid: {explain(error)}") from error


def from_base64(text: str) -> bytes:
    """Bare base64, which may be wrapped over lines, or a `data:` URL."""
    if text.startswith(("http://", "https://")):
        raise HTTPException(422, "URLs are never fetched: send the image itself")
    encoded = text.partition(",")[2] if text.startswith("data:") else text
    try:
        return base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError as error:
        raise HTTPException(422, f"the image is not valid base64: {error}") from error


class Uploads:
    """Reads bodies, and keeps count of the bytes that they hold together."""

    def __init__(self, settings: Settings):
        self._settings = settings
        self._limit = int(settings.max_upload_mb * MEGA)
        self._budget = max(self._limit, settings.upload_memory_mb * MEGA)
        self._held = 0

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[Upload]:
        """The body counts against the shared budget until the block ends."""
        size = 0

        async def chunks() -> AsyncGenerator[bytes, None]:
            nonlocal size
            async for chunk in request.stream():
                size += len(chunk)
                self._held += len(chunk)
                self._check_size(size)
                if self._held > self._budget:
                    raise UnavailableError("too many large uploads are in memory")
                yield chunk

        self._check_size(int(request.headers.get("content-length", 0)))
        try:
            yield await self._parse(request, chunks())
        finally:
            self._held -= size

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            limit = self._settings.max_upload_mb
            raise HTTPException(413, f"the body is over the limit of {limit:g} MB", HANG_UP)

    async def _parse(self, request: Request, chunks: AsyncGenerator[bytes, None]) -> Upload:
        seconds = self._settings.upload_timeout
        try:
            async with asyncio.timeout(seconds):
                if not request.headers.get("content-type", "").lower().startswith("multipart/"):
                    return Upload(b"".join([chunk async for chunk in chunks]))
                parser = MultiPartParser(request.headers, chunks, max_files=8, max_fields=32)
                parser.spool_max_size = self._limit  # Images never touch the disk.
                return await _sole_file(await parser.parse())
        except TimeoutError:
            raise HTTPException(408, f"the body did not arrive in {seconds:g} s", HANG_UP) from None
        except (MultiPartException, ValueError) as error:
            raise HTTPException(400, f"the multipart body is not valid: {error}") from error


async def _sole_file(form: FormData) -> Upload:
    files = [part for _, part in form.multi_items() if isinstance(part, UploadFile)]
    try:
        if len(files) != 1:
            raise HTTPException(
                422, f"send one file, as in `curl -F image=@photo.jpg`; this body has {len(files)}"
            )
        fields = {name: part for name, part in form.items() if isinstance(part, str)}
        return Upload(await files[0].read(), fields)
    finally:
        await form.close()
