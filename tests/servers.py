"""Live servers on loopback, and a detector with dummy stages to put in them."""

import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import torch
import uvicorn

from frcnn.model.detector import Detector
from frcnn.model.engines.base import Engine
from frcnn.model.model import Model
from frcnn.model.networks.maps import Strides
from frcnn.model.ops.devices import CPU
from frcnn.model.pipeline.chain import Chain
from frcnn.model.spec import Anchors, Architecture, Pooling, Proposals, Resize, Spec
from frcnn.service.http.server import uvicorn_config
from frcnn.service.http.service import Service
from frcnn.service.models import ModelSet
from frcnn.service.settings import Settings
from frcnn.service.sources import Sources

DUMMY_SPEC = Spec(
    architecture=Architecture(backbone="zf", channels=3, class_agnostic=True),
    resize=Resize(short_side=64, long_side=128, method="antialiased"),
    anchors=Anchors(sizes=[[32]], ratios=[1], offset=0.5),
    proposals=Proposals(post_nms=1),
    pooling=Pooling(size=1),
    classes=[
        {"id": 1, "name": "red"},
        {"id": 2, "name": "green"},
        {"id": 3, "name": "<b>blue</b>"},
    ],
)


class DummyStages:
    """Finds the brightest patch and names its colour. Tests can hold it up or break it."""

    def __init__(self):
        self.calls, self.failures = 0, 0
        self.open = threading.Event()
        self.open.set()
        chain = Chain(DUMMY_SPEC, Strides(rpn=[16], features=[16]), self.trunk, self.head)
        engine = Engine("dummy", CPU, "fp32", chain)
        self.detector = Detector(Model("dummy", DUMMY_SPEC, {}), engine)

    def trunk(self, pixels):
        self.calls += 1
        assert self.open.wait(30)
        if self.failures:
            self.failures -= 1
            raise RuntimeError("out of memory")
        cells = torch.nn.functional.avg_pool2d(pixels, 16).permute(0, 2, 3, 1)
        return {
            "objectness_0": cells.amax(3, keepdim=True),
            "deltas_0": torch.zeros(*cells.shape[:3], 4),
            "features_0": cells.contiguous(),
        }

    def head(self, pooled):
        colours = pooled.flatten(1)
        logits = torch.cat([colours.mean(1, keepdim=True), colours], 1)
        return {"logits": 10 * logits, "deltas": torch.zeros(len(pooled), 4)}


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


@contextmanager
def in_thread(models, **settings):
    """A client of the app on uvicorn. `models` is one detector, several, or their `Sources`."""
    if isinstance(models, Detector):
        sources = Sources(lambda _: models)
    elif isinstance(models, Sources):
        sources = models
    else:
        sources = SimpleNamespace(
            find=lambda: {detector.name: [detector] for detector in models},
            load=lambda detector: detector,
            model=None,
            folder="several",
        )
    service = Service(ModelSet(sources), Settings(**settings))
    server = uvicorn.Server(uvicorn_config(service))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            until(lambda: server.started or not thread.is_alive())
            with httpx.Client(base_url=url, timeout=60) as client:
                client.service, client.server = service, server
                yield client
        finally:
            server.should_exit = True
            thread.join()
            service.scheduler.close()


@contextmanager
def in_process(log, *flags, env=None):
    """`frcnn serve` and its address. Its standard error goes to the file `log`."""
    command = [sys.executable, "-m", "frcnn", "serve", "--port", "0", *map(str, flags)]
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors, env=env) as process:
        try:
            until(lambda: "Serving" in log.read_text() or process.poll() is not None, 300)
            address = re.search(r"at (http://[\d.:]+)", log.read_text())
            assert address, log.read_text()
            yield process, address[1]
        finally:
            process.terminate()
