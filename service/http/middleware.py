"""What happens around every request: its id, an early refusal, its log line and its count."""

import logging
import re
import time
import uuid

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from frcnn.service.http.errors import error_response
from frcnn.service.metrics import Metrics

log = logging.getLogger("frcnn.access")

PLAIN_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
QUIET_ROUTES = ("/healthz", "/readyz", "/metrics")


class Observer:
    """Logs and counts by route, never by what the client wrote, so no key or image leaks in."""

    def __init__(self, app: ASGIApp, metrics: Metrics):
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, start, status, route = Request(scope), time.perf_counter(), 0, "other"
        given = request.headers.get("x-request-id", "")
        request.state.id = given if PLAIN_ID.fullmatch(given) else uuid.uuid4().hex

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], MutableHeaders(scope=message)
                headers["X-Request-ID"] = request.state.id
                if timed := getattr(request.state, "timed", None):
                    stages = (f"{name};dur={1000 * s:.1f}" for name, s in timed.seconds.items())
                    headers["Server-Timing"] = ", ".join(stages)
            await send(message)

        try:
            if request.method == "POST" and scope["path"] == "/detect":
                # Routing costs more than refusing, and under overload most requests are refused.
                route = scope["path"]
                request.app.state.service.check_room()
            await self._app(scope, receive, send_with_headers)
        except Exception as error:
            if status:
                raise
            await (await error_response(request, error))(scope, receive, send_with_headers)
        finally:
            route = getattr(scope.get("route"), "path", route)
            ms = round(1000 * (time.perf_counter() - start), 1)
            self._metrics.requests.labels(route, status).inc()
            if route not in QUIET_ROUTES or status != 200:
                fields = {
                    "request_id": request.state.id,
                    "route": route,
                    "status": status,
                    "ms": ms,
                }
                log.info("%s %s %s in %s ms", request.method, route, status, ms, extra=fields)
        return None
