"""What happens around every request: its id, its headers, its log line and its count."""

import logging
import re
import time
import uuid
from urllib.parse import quote

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from frcnn.service.http.errors import error_response

log = logging.getLogger("frcnn.access")

PLAIN_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
BUSIEST_ROUTE = "/detect"
QUIET_ROUTES = ("/healthz", "/readyz", "/metrics")
OUR_HEADERS = ("Retry-After", "Server-Timing", "X-Model", "X-Model-Version", "X-Request-ID")


class Observer:
    """Logs and counts by route, never by what the client wrote, so no key or image leaks in."""

    def __init__(self, app: ASGIApp):
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, start, status = Request(scope), time.perf_counter(), 0
        given = request.headers.get("x-request-id", "")
        request.state.id = given if PLAIN_ID.fullmatch(given) else uuid.uuid4().hex
        request.state.model = request.state.version = ""
        request.state.timed = None

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                _add_headers(request, MutableHeaders(scope=message))
            await send(message)

        try:
            is_busiest = request.method == "POST" and scope["path"] == BUSIEST_ROUTE
            if is_busiest and request.app.state.service.scheduler.is_full:
                # Routing costs more than refusing, and under overload most requests are refused.
                await request.app.state.service.gate.check(request, key_in_form=False)
            await self._app(scope, receive, send_with_headers)
        except Exception as error:
            if status:
                raise
            response = await error_response(request, error)
            await response(scope, receive, send_with_headers)
        finally:
            _record(request, status, time.perf_counter() - start)
        return None


def _add_headers(request: Request, headers: MutableHeaders) -> None:
    state = request.state
    headers["X-Request-ID"] = state.id
    if state.model:
        headers["X-Model"] = quote(state.model)
        headers["X-Model-Version"] = state.version
    if state.timed:
        stages = (f"{name};dur={1000 * spent:.1f}" for name, spent in state.timed.seconds.items())
        headers["Server-Timing"] = ", ".join(stages)


def _record(request: Request, status: int, seconds: float) -> None:
    unrouted = BUSIEST_ROUTE if request.scope["path"] == BUSIEST_ROUTE else "other"
    state, route = request.state, getattr(request.scope.get("route"), "path", unrouted)
    request.app.state.service.metrics.requests.labels(route, status, state.model).inc()
    if route in QUIET_ROUTES and status == 200:
        return
    ms = round(1000 * seconds, 1)
    fields = {"request_id": state.id, "route": route, "status": status, "ms": ms}
    by_model = ""
    if state.model:
        fields |= {"model": state.model, "version": state.version}
        by_model = f" ({state.model})"
    log.info("%s %s %s in %s ms%s", request.method, route, status, ms, by_model, extra=fields)
