"""The one way in for every route that takes a body: first the key, then room, then the body."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from frcnn.service.http.auth import check_key, offered_key
from frcnn.service.http.forms import Upload, UploadParser
from frcnn.service.http.uploads import UploadBudget, Visit
from frcnn.service.scheduler import Scheduler, UnavailableError
from frcnn.service.settings import MEGA, Settings

HANG_UP = {"Connection": "close"}
"""Without this, the server would go on reading the rest of a refused body."""
KEY_FIELD = "api_key"
REPEATABLE = {"labels"}


class GatedRoute(APIRoute):
    """A route that is checked before its parameters are read, which keeps a refusal cheap."""

    key_in_form = False
    """Whether the key may come as a field of the form, and not in a header."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def check_first(request: Request) -> Response:
            await request.app.state.service.gate.check(request, self.key_in_form)
            return await handle(request)

        return check_first


class Gate:
    """Admits requests, reads their bodies, and knows which are still open."""

    def __init__(self, settings: Settings, scheduler: Scheduler):
        self._settings, self._scheduler = settings, scheduler
        self._uploads = UploadBudget(settings)
        self.accepting = True

    @property
    def open_requests(self) -> int:
        """How many have been admitted and not yet answered."""
        return len(self._uploads.visits)

    async def check(self, request: Request, key_in_form: bool) -> None:
        """Refuse whatever can be refused from a request's head."""
        offered = await offered_key(request)
        request.state.key_to_come = bool(key_in_form and self._settings.api_key and not offered)
        if not request.state.key_to_come:
            check_key(self._settings.api_key, offered)
            if request.method == "POST":
                self._scheduler.check_room()
        if request.method == "POST" and not self.accepting:
            raise UnavailableError("the service is shutting down")
        names = Counter(name for name, _ in request.query_params.multi_items())
        for name, count in names.items():
            if count > 1 and name not in REPEATABLE:
                raise HTTPException(422, f"{name} is given {count} times")

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[Upload]:
        """Read a request's body. The block is interrupted if the client leaves."""
        async with _interruptible() as interrupt:
            visit = Visit(interrupt, trusted=not request.state.key_to_come)
            self._uploads.visits.append(visit)
            try:
                with closing(UploadParser()) as parser:
                    upload = await self._read(request, visit, parser)
                with _watching(request, visit):
                    yield upload
            finally:
                self._uploads.visits.remove(visit)

    def interrupt_all(self) -> None:
        """Answer every open request with a 503."""
        for visit in self._uploads.visits:
            visit.interrupt(UnavailableError("the service had to stop before this was done"))

    async def _read(self, request: Request, visit: Visit, parser: UploadParser) -> Upload:
        self._check_size(int(request.headers.get("content-length", 0)))
        parser.expect(request.headers.get("content-type", ""))
        seconds = self._settings.upload_timeout
        try:
            async with asyncio.timeout(seconds):
                async for chunk in request.stream():
                    visit.size += len(chunk)
                    self._check_size(visit.size)
                    parser.write(chunk)
                    if KEY_FIELD in parser.fields:
                        self._trust(visit, parser.fields[KEY_FIELD])
                    self._uploads.check(visit)
        except TimeoutError:
            raise HTTPException(408, f"the body did not arrive in {seconds:g} s", HANG_UP) from None
        upload = parser.finish()
        self._trust(visit, upload.fields.get(KEY_FIELD, ""))
        self._uploads.check(visit)
        return upload

    def _trust(self, visit: Visit, offered: str) -> None:
        if not visit.trusted:
            check_key(self._settings.api_key, offered)
            self._scheduler.check_room()
            visit.trusted = True

    def _check_size(self, size: int) -> None:
        limit = self._settings.max_upload_mb
        if size > limit * MEGA:
            raise HTTPException(413, f"the body is over the limit of {limit:g} MB", HANG_UP)


@asynccontextmanager
async def _interruptible() -> AsyncIterator[Callable[[Exception], None]]:
    """Gives a function with which another task can make this block raise an error."""
    reasons: list[Exception] = []

    def interrupt(reason: Exception) -> None:
        if not reasons:
            reasons.append(reason)
            deadline.reschedule(asyncio.get_running_loop().time())

    try:
        async with asyncio.timeout(None) as deadline:
            yield interrupt
    except TimeoutError:
        if reasons:
            raise reasons[0] from None
        raise


@contextmanager
def _watching(request: Request, visit: Visit) -> Iterator[None]:
    """Once the body has been read, the only message still to come is the client's leaving."""

    async def watch() -> None:
        await request.receive()
        visit.interrupt(ClientDisconnect())

    watcher = asyncio.create_task(watch())
    try:
        yield
    finally:
        watcher.cancel()
