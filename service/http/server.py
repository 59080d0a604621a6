"""The app on uvicorn, with a start-up line and a shutdown that loses nothing."""

import logging
import math
import signal
import socket
import time
from collections.abc import Callable
from types import FrameType

import uvicorn
from fastapi import FastAPI

from frcnn.model.detector import Detector
from frcnn.model.errors import FrcnnError
from frcnn.service.http.app import create_app
from frcnn.service.process import prepare_to_serve
from frcnn.service.settings import Settings
from frcnn.service.state import Service

log = logging.getLogger(__name__)


def serve(
    load: Callable[[], Detector], settings: Settings, host: str, port: int, drain_seconds: float
) -> None:
    """Serve until a signal. The port is claimed first, so that a clash shows at once."""
    with _bind(host, port) as listener:
        detector = load()
        prepare_to_serve(detector.engine, settings)
        _Server(create_app(lambda: detector, settings), drain_seconds).run([listener])


def _bind(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise FrcnnError(f"cannot listen on {host}:{port} ({error}); try --port") from error
    return listener


class _Server(uvicorn.Server):
    """On SIGTERM: /readyz fails at once, new work is refused after `drain_seconds`, and the
    process ends when all accepted work has been answered."""

    def __init__(self, app: FastAPI, drain_seconds: float):
        # Idle connections outlast a load balancer's usual 60 s, so that it closes them first.
        config = uvicorn.Config(app, log_config=None, access_log=False, timeout_keep_alive=75)
        super().__init__(config)
        self._app, self._drain_seconds, self._refuse_from = app, drain_seconds, math.inf

    @property
    def _service(self) -> Service:
        service: Service = self._app.state.service
        return service

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started and sockets:
            host, port, *_ = sockets[0].getsockname()
            address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
            name, engine = self._service.detector.name, self._service.detector.engine
            facts = (name, engine.device, engine.name, engine.precision, address)
            log.info("Serving %s on %s with %s in %s at %s", *facts)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig == signal.SIGTERM and self.started and self._service.ready:
            self._service.ready = False
            self._refuse_from = time.monotonic() + self._drain_seconds
        else:
            super().handle_exit(sig, frame)

    async def on_tick(self, counter: int) -> bool:
        if time.monotonic() >= self._refuse_from:
            self._service.accepting = False
            self.should_exit |= not self._service.open_requests
        return await super().on_tick(counter)
