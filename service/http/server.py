"""The app on uvicorn: claiming the port, reloading on SIGHUP, and stopping in a stated time."""

import logging
import math
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NamedTuple

import uvicorn

from frcnn.model.errors import FrcnnError
from frcnn.service.http.app import create_app
from frcnn.service.http.protocol import BoundedProtocol
from frcnn.service.http.service import Service
from frcnn.service.models import ModelSet
from frcnn.service.process import prepare_to_serve
from frcnn.service.settings import Settings
from frcnn.service.sources import Sources

log = logging.getLogger(__name__)

IDLE_SECONDS = 75
"""Idle connections outlast a load balancer's usual 60 s, so that it closes them first."""
LAST_SECONDS = 5
"""How long clients have to read the last answers. Then the process ends, whatever is left."""


class Shutdown(NamedTuple):
    """The two waits that follow SIGTERM."""

    drain_seconds: float
    """New work is still taken, while /readyz fails."""
    finish_seconds: float
    """Then accepted work has this long."""


def serve(sources: Sources, settings: Settings, host: str, port: int, shutdown: Shutdown) -> None:
    """Serve until a signal. The port is claimed first, so that a clash shows at once."""
    reloader = _Reloader()
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        with _explaining_clash(host, port):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((host, port))
        models = ModelSet(sources)
        prepare_to_serve(models.engine, settings)
        service = Service(models, settings)
        with _explaining_clash(host, port):
            listener.listen()  # Two servers that start together can both bind, but not both listen.
        _Server(service, shutdown, reloader).run([listener])


def uvicorn_config(service: Service) -> uvicorn.Config:
    """The app for a service, with the limits on each connection."""
    return uvicorn.Config(
        create_app(service),
        http=BoundedProtocol,
        ws="none",
        timeout_keep_alive=IDLE_SECONDS,
        log_config=None,
        access_log=False,
    )


@contextmanager
def _explaining_clash(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, OverflowError) as error:
        raise FrcnnError(f"cannot listen on {host}:{port} ({error}); try --port") from error


class _Reloader:
    """Notes each SIGHUP. Those that come during start-up or a reload lead to one more reload."""

    def __init__(self) -> None:
        self._wanted = False
        self._thread = threading.Thread()
        if hasattr(signal, "SIGHUP"):  # Windows has none.
            signal.signal(signal.SIGHUP, self._note)

    @property
    def busy(self) -> bool:
        return self._thread.is_alive()

    def start_if_wanted(self, service: Service) -> None:
        if self._wanted and not self.busy:
            self._wanted = False
            self._thread = threading.Thread(target=service.reload, name="frcnn-reload")
            self._thread.start()

    def _note(self, sig: int, frame: FrameType | None) -> None:
        self._wanted = True


class _Server(uvicorn.Server):
    """On SIGTERM, /readyz fails at once. After the drain, new work is refused, and the server
    stops when all accepted work has been answered or its time is up."""

    def __init__(self, service: Service, shutdown: Shutdown, reloader: _Reloader):
        super().__init__(uvicorn_config(service))
        self._service, self._shutdown, self._reloader = service, shutdown, reloader
        self._refuse_from = math.inf

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        assert sockets
        host, port, *_ = sockets[0].getsockname()
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        for model in self._service.models.served.values():
            engine = model.detector.engine
            facts = (model.name, engine.device, engine.name, engine.precision, address)
            fields = {"model": model.name, "version": model.version}
            log.info("Serving %s on %s with %s in %s at %s", *facts, extra=fields)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if not self._service.ready:  # A second signal ends the wait.
            self._refuse_from = -math.inf
            return
        self._service.ready = False
        drain = self._shutdown.drain_seconds if sig == signal.SIGTERM else 0
        self._refuse_from = time.monotonic() + drain

    async def on_tick(self, counter: int) -> bool:
        gate, waited = self._service.gate, time.monotonic() - self._refuse_from
        if self._service.ready:
            self._reloader.start_if_wanted(self._service)
        if waited >= 0:
            gate.accepting = False
            self.should_exit = not gate.open_requests or waited >= self._shutdown.finish_seconds
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if unfinished := self._service.gate.open_requests:
            log.warning("Stopping with %d requests unfinished", unfinished)
        self._service.gate.interrupt_all()
        # Python itself would wait for ever for a client that does not read, or a stuck thread.
        last_resort = threading.Timer(LAST_SECONDS, os._exit, [0])
        last_resort.daemon = True
        last_resort.start()
        await super().shutdown(sockets)
