"""Limits on what a connection can cost before, between and after its requests.

This builds on uvicorn's h11 protocol. Its faster one, httptools, has no limit on headers, and
loses the body of a request that offers an upgrade to HTTP/2.
"""

import asyncio
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from frcnn.service.http.schemas import PROBLEM_JSON, Problem

MAX_HEAD_BYTES = 64_000
"""For the request line and headers together. Proxies usually allow 8 to 32 kB."""
HEAD_SECONDS = 20
"""From a request's first byte to the end of its headers."""
SEND_SECONDS = 60
"""How long an answer that the client does not read is kept in memory."""
MAX_UNWANTED_BYTES = 100_000_000
"""The rest of a refused body is read and dropped, as many clients see no answer until then."""
MAX_CHUNKS, FREE_CHUNKS, MIN_CHUNK_BYTES = 50_000, 2000, 64
"""Each chunk of a chunked body has a fixed cost. Past the free ones, they may not be tiny."""


class BoundedConnection(h11.Connection):
    """h11's parser, which here also counts a request's head and chunks."""

    def __init__(self) -> None:
        super().__init__(h11.SERVER, MAX_HEAD_BYTES)
        self.refusal = 400, "this is not a valid HTTP/1.1 request"
        """The status and cause of the error that `next_event` has raised."""
        self._chunks = self._body_bytes = 0

    def next_event(self) -> h11.Event | type[h11.NEED_DATA] | type[h11.PAUSED]:
        try:
            event = super().next_event()
            self._count(event)
        except h11.RemoteProtocolError as error:
            if error.error_status_hint == 431:
                self.refusal = 431, f"the headers are over the limit of {MAX_HEAD_BYTES:,} bytes"
            elif error.error_status_hint == 413:
                self.refusal = 413, str(error)
            raise
        return event

    def _count(self, event: object) -> None:
        if isinstance(event, h11.Request):
            self._chunks = self._body_bytes = 0
            # h11's own limit misses a long head that arrives in one piece.
            size = len(event.target) + sum(len(name + value) for name, value in event.headers)
            if size > MAX_HEAD_BYTES:
                raise h11.RemoteProtocolError("the head is too long", 431)
        elif isinstance(event, h11.Data):
            self._chunks += event.chunk_start
            self._body_bytes += len(event.data)
            if self._chunks > min(MAX_CHUNKS, FREE_CHUNKS + self._body_bytes // MIN_CHUNK_BYTES):
                limit = f"{MAX_CHUNKS:,} chunks, of at least {MIN_CHUNK_BYTES} bytes on average"
                raise h11.RemoteProtocolError(f"the body is over the limit of {limit}", 413)
            if self.our_state is h11.DONE and self._body_bytes > MAX_UNWANTED_BYTES:
                raise h11.RemoteProtocolError("the body is not wanted", 413)


class BoundedProtocol(H11Protocol):
    """One connection, with a deadline on each wait that uvicorn leaves open."""

    conn: BoundedConnection

    def __init__(self, *arguments: Any, **keywords: Any):
        super().__init__(*arguments, **keywords)
        self.conn = BoundedConnection()
        self._head_timer = _Timer(self.loop, self._head_is_late)
        self._send_timer = _Timer(self.loop, lambda: self.transport.abort())

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_idle_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._head_timer.stop()
        self._send_timer.stop()
        super().connection_lost(exc)

    def handle_events(self) -> None:
        super().handle_events()
        if self.cycle and not self.cycle.response_complete:
            self._head_timer.stop()  # The app has the request, and times its body itself.
        elif self.conn.their_state is h11.IDLE and not self.conn.trailing_data[0]:
            self._head_timer.stop()
            self._start_idle_timer()
        else:  # A head is arriving, or the rest of a refused body.
            self._head_timer.start(HEAD_SECONDS)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._send_timer.start(SEND_SECONDS)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._send_timer.stop()

    def send_400_response(self, msg: str) -> None:
        self._refuse(*self.conn.refusal)

    def _should_upgrade(self) -> bool:
        """An offer of another protocol is declined by answering in HTTP/1.1."""
        return False

    def _start_idle_timer(self) -> None:
        self._unset_keepalive_if_required()
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )

    def _head_is_late(self) -> None:
        self._refuse(408, f"the headers did not arrive in {HEAD_SECONDS:g} s")

    def _refuse(self, status: int, detail: str) -> None:
        """Answer with a problem, unless an answer has begun already, and hang up."""
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE) and not self.transport.is_closing():
            title = HTTPStatus(status).phrase
            body = Problem(title=title, status=status, detail=detail).model_dump_json()
            self.transport.write(
                f"HTTP/1.1 {status} {title}\r\ncontent-type: {PROBLEM_JSON}\r\n"
                f"content-length: {len(body)}\r\nconnection: close\r\n\r\n{body}".encode()
            )
        if self.cycle:
            self.cycle.disconnected = True
        self.transport.close()


class _Timer:
    """Calls a function once its time is up. Starting it again does not extend the time."""

    def __init__(self, loop: asyncio.AbstractEventLoop, on_time_up: Callable[[], None]):
        self._loop, self._on_time_up = loop, on_time_up
        self._handle: asyncio.TimerHandle | None = None

    def start(self, seconds: float) -> None:
        self._handle = self._handle or self._loop.call_later(seconds, self._on_time_up)

    def stop(self) -> None:
        if self._handle:
            self._handle.cancel()
        self._handle = None
