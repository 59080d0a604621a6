"""Servers in their own processes, and a light client for them. All traffic stays on loopback."""

import resource
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

import psutil

KEY = "benchmark"
"""Every request offers it, and a server that has no key takes no notice."""
FORM = {"Content-Type": "multipart/form-data; boundary=frcnn-benchmark"}
FORM_START = (
    b'--frcnn-benchmark\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
)


class Answer(NamedTuple):
    status: int
    body: bytes
    seconds: float
    stages: dict[str, float]
    version: str = ""


@dataclass
class Server:
    """A running server."""

    process: subprocess.Popen[bytes]
    port: int
    start_seconds: float = 0

    def send(self, path: str, image: bytes | None = None) -> Answer:
        """One whole request on a new connection: a POST of a form if there is an image."""
        body = image and b"".join([FORM_START, image, b"\r\n--frcnn-benchmark--\r\n"])
        start = time.perf_counter()
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=300)) as connection:
            headers = {"X-API-Key": KEY} | (FORM if body else {})
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            content = response.read()
        timings = (
            t.split(";dur=") for t in response.getheader("server-timing", "").split(", ") if t
        )
        stages = {name: float(ms) / 1000 for name, ms in timings}
        version = response.getheader("x-model-version", "")
        return Answer(response.status, content, time.perf_counter() - start, stages, version)

    def throughput(
        self, images: Sequence[bytes], clients: int, requests: int, path: str = "/detect"
    ) -> float:
        """Images a second, with each client sending its next as soon as it has an answer."""
        start = time.perf_counter()
        answers = in_parallel(lambda i: self.send(path, images[i % len(images)]), requests, clients)
        assert {answer.status for answer in answers} == {200}
        return requests / (time.perf_counter() - start)

    def megabytes(self, field: str = "VmRSS") -> float:
        """Resident memory now or, with `VmHWM`, at its peak, children included. Linux only."""
        processes = [self.process, *psutil.Process(self.process.pid).children(recursive=True)]
        lines = "".join(Path(f"/proc/{p.pid}/status").read_text() for p in processes).splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

    def reset_peak(self) -> None:
        """Let `VmHWM` start again from the memory in use now."""
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")

    def cap_memory(self, gibibytes: float) -> None:
        """Make the process's allocations fail past this much data memory."""
        cap = int(gibibytes * 2**30)
        resource.prlimit(self.process.pid, resource.RLIMIT_DATA, (cap, cap))

    def cpu_seconds(self) -> float:
        """The CPU time that the process has used, read once it has come to rest."""
        process, before = psutil.Process(self.process.pid), -1.0
        while (now := sum(process.cpu_times()[:2])) - before > 0.02:
            before = now
            time.sleep(0.3)
        return now


def in_parallel(send: Callable[[int], Answer], requests: int, clients: int) -> list[Answer]:
    with ThreadPoolExecutor(clients) as threads:
        return list(threads.map(send, range(requests)))


@contextmanager
def serving(module: str, *arguments: object) -> Iterator[Server]:
    """Run `python -m module arguments --port N` until it is ready, and stop it afterwards."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", module, *map(str, arguments), "--port", str(port)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        server = Server(process, port)
        try:
            while True:
                assert process.poll() is None, f"{command} failed"
                assert time.perf_counter() - start < 600, f"{command} did not start"
                with suppress(ConnectionError):
                    if server.send("/readyz").status == 200:
                        break
                time.sleep(0.05)
            server.start_seconds = time.perf_counter() - start
            yield server
        finally:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.terminate()
