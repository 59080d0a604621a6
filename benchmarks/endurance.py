"""The service under overload, over a long run, against costly requests, and while it reloads.

This imports nothing from frcnn, so PYTHONPATH can point the server at another checkout.
"""

import asyncio
import os
import random
import shutil
import signal
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path
from statistics import median, quantiles

import uvloop
from cyclopts import App
from PIL import Image

from benchmarks.costly import LARGEST, costly_requests
from benchmarks.harness import KEY, Answer, Server, in_parallel, serving
from tests.support import ASTRONAUT, ROOT, encoded

app = App(result_action="return_none")
SERVE = ("frcnn", "serve", "--device", "cpu")
BUILT_IN_FILE = ROOT / "weights/resnet50-lite.safetensors"
PHOTO = ASTRONAUT.read_bytes()


class Exchange(asyncio.Protocol):
    """One request at the least cost, since the client takes its CPU time from the server."""

    def __init__(self, request: bytes, answer: asyncio.Future[Answer]):
        self.request, self.answer, self.data, self.start = request, answer, b"", time.perf_counter()

    def connection_made(self, transport):
        self.transport = transport
        transport.write(self.request)

    def data_received(self, data):
        self.data += data
        head, _, body = self.data.partition(b"\r\n\r\n")
        if b"content-length: %d\r" % len(body) in head + b"\r":
            seconds = time.perf_counter() - self.start
            self.answer.set_result(Answer(int(head[9:12]), body, seconds, {}))
            self.transport.abort()

    def connection_lost(self, error):
        if not self.answer.done():
            self.answer.set_result(Answer(0, self.data, 0, {}))


async def flood(server: Server, photos: list[bytes], rate: float, seconds: int):
    """The answers, those of the probes, how many were served in time, and how many were open."""
    loop, sent, probes = asyncio.get_running_loop(), [], []
    post = b"POST /detect HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b"
    requests = cycle([post % (len(photo), photo) for photo in photos])

    async def send(request: bytes, answers: list[asyncio.Future[Answer]]) -> None:
        answers.append(answer := loop.create_future())
        await loop.create_connection(lambda: Exchange(request, answer), "127.0.0.1", server.port)

    start = time.perf_counter()
    for index in range(int(seconds * rate)):
        await asyncio.sleep(start + index / rate - time.perf_counter())
        await send(next(requests), sent)
        if index % 20 == 0:
            await send(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n", probes)
    served = sum(future.done() and future.result().status == 200 for future in sent)
    await asyncio.sleep(0.1)
    unanswered = sum(not future.done() for future in sent)
    server.process.terminate()
    return await asyncio.gather(*sent), await asyncio.gather(*probes), served, unanswered


@app.command
def overload(images: Path, seconds: int = 120, factor: int = 10, short_side: int = 640) -> None:
    """Requests arrive at `factor` times the peak rate, whatever the answers. Then SIGTERM."""
    photos = [photo.read_bytes() for photo in sorted(images.rglob("*.jpg"))[:24]]
    with serving(*SERVE, "--short-side", short_side) as server:
        expected = [server.send("/detect", photo).body for photo in photos]
        peak = max(server.throughput(photos, clients, 72) for clients in (2, 16))
        answers, probes, served, unanswered = uvloop.run(
            flood(server, photos, factor * peak, seconds)
        )
        exit_code = server.process.wait(60)
    wrong = sum(
        a.status == 200 and a.body != expected[i % len(photos)] for i, a in enumerate(answers)
    )
    p99 = quantiles((probe.seconds for probe in probes), n=100)[98]
    print(f"Statuses {dict(Counter(answer.status for answer in answers))}, {wrong} wrong answers")
    print(f"{served / seconds:.2f} images/s, {served / seconds / peak:.1%} of the peak {peak:.2f}")
    print(f"/healthz {dict(Counter(probe.status for probe in probes))}, p99 {1000 * p99:.0f} ms")
    print(f"SIGTERM with {unanswered} requests open; exit code {exit_code}. Status 0 is a loss")


@app.command
def soak(images: Path, requests: int = 5000, short_side: int = 640) -> None:
    """Every request has a size and an aspect ratio of its own."""
    photos = [Image.open(photo).convert("RGB") for photo in sorted(images.rglob("*.jpg"))[:20]]
    with serving(*SERVE, "--short-side", short_side) as server:
        memory = []

        def send(index: int) -> Answer:
            rng = random.Random(index)
            side, aspect = 2 ** rng.uniform(7, 10.7), 2 ** rng.uniform(-2, 2)
            size = round(side * aspect**0.5), round(side / aspect**0.5)
            image = encoded(rng.choice(photos).resize(size, Image.Resampling.NEAREST), "JPEG")
            answer = server.send("/detect", image)
            memory.append(server.megabytes())
            return answer

        answers = in_parallel(send, requests, 4)
    print("Statuses", dict(Counter(answer.status for answer in answers)))
    marks = [median(memory[end - 100 : end]) for end in range(1000, requests + 1, 1000)]
    print("MB at each 1,000:", *map(round, marks), f"({marks[-1] / marks[0] - 1:+.1%})")


@contextmanager
def repeating(send: Callable[[], Answer], pause: float = 0) -> Iterator[list[Answer]]:
    """Send one request after another while the block runs. The list fills with the answers."""
    answers, done = [], threading.Event()

    def repeat() -> None:
        while not done.wait(pause):
            answers.append(send())

    with ThreadPoolExecutor(1) as thread:
        sender = thread.submit(repeat)
        try:
            yield answers
        finally:
            done.set()
        sender.result()


@contextmanager
def bystanders(server: Server) -> Iterator[None]:
    """A client with the key and a health probe run beside the block, and report afterwards."""
    expected = server.send("/detect", PHOTO).body
    with (
        repeating(lambda: server.send("/detect", PHOTO)) as answers,
        repeating(lambda: server.send("/healthz"), pause=0.1) as probes,
    ):
        yield
    right = sum(answer.body == expected for answer in answers)
    slowest = max(answer.seconds for answer in answers)
    print(f"A client with the key: {right} of {len(answers)} right, the slowest in {slowest:.1f} s")
    statuses, slowest = Counter(p.status for p in probes), max(p.seconds for p in probes)
    print(f"/healthz: {dict(statuses)}, the slowest in {slowest:.2f} s")


@app.command
def costly(only: str = "", cap_gib: float = 4, short_side: int = 640) -> None:
    """Each costly request at its reported size and at ten times that, then all at once.

    Args:
        only: Send only the requests whose name holds this.
    """
    requests = {
        f"{name} ×{times}": send for times in (1, 10) for name, send in costly_requests(times, only)
    }
    flags = ("--api-key", KEY, "--shutdown-seconds", 10, "--short-side", short_side)
    with serving(*SERVE, *flags) as server:
        server.cap_memory(cap_gib)
        print(f"{'Request':46}{'Status':>8}{'CPU s':>8}{'MB':>8}")
        for name, send in requests.items():
            seconds, megabytes = server.cpu_seconds(), server.megabytes()
            server.reset_peak()
            with ExitStack() as connections:
                status = send(server, connections)
            seconds = server.cpu_seconds() - seconds
            print(f"{name:46}{status:>8}{seconds:8.2f}{server.megabytes('VmHWM') - megabytes:8.0f}")

        print("All at once:")
        with ExitStack() as connections:
            with bystanders(server), ThreadPoolExecutor(len(requests)) as threads:
                statuses = threads.map(lambda send: send(server, connections), requests.values())
                print("Statuses", dict(Counter(statuses)))
            print(f"Peak {server.megabytes('VmHWM'):.0f} MB")
            start = time.perf_counter()
            server.process.terminate()
            code = server.process.wait(120)
            seconds = time.perf_counter() - start
            print(f"SIGTERM with stalled clients, and 10 s to finish: {code=} in {seconds:.0f} s")


@app.command
def largest(only: str = "", side: int = 10_954, cap_gib: float = 4, short_side: int = 640) -> None:
    """For each format, 32 images of 120 megapixels at once, to /detect and /draw by turns.

    Args:
        only: Send only the formats whose name holds this.
    """
    files = {name: make(side) for name, make in LARGEST.items() if only in name}
    # Those that wait hold no more memory after 20 s than after 30, and the run is shorter.
    with serving(*SERVE, "--queue-timeout", 20, "--short-side", short_side) as server:
        server.cap_memory(cap_gib)
        with bystanders(server):
            for name, file in files.items():
                server.reset_peak()
                routes = ["/draw", "/detect"] * 16

                def send(index: int, file: bytes = file, routes: list[str] = routes) -> Answer:
                    time.sleep(0.05 * index)  # So that both routes are at the head of the queue.
                    return server.send(routes[index], file)

                answers = in_parallel(send, len(routes), len(routes))
                statuses = Counter(f"{r} {a.status}" for r, a in zip(routes, answers, strict=True))
                print(f"{name}: peak {server.megabytes('VmHWM'):.0f} MB, {dict(statuses)}")


@app.command
def reload(reloads: int = 20, short_side: int = 640) -> None:
    """Two clients send all the while, and SIGHUP swaps between two versions of a model."""
    with tempfile.TemporaryDirectory() as folder:
        labels = Path(folder, "labels.txt")

        def write_version(index: int) -> None:
            labels.write_text("".join(f"class{number}v{index % 2}\n" for number in range(80)))

        write_version(0)
        flags = ("--model", BUILT_IN_FILE, "--labels", labels, "--short-side", short_side)
        with (
            serving(*SERVE, *flags) as server,
            repeating(lambda: server.send("/detect", PHOTO)) as first,
            repeating(lambda: server.send("/detect", PHOTO)) as second,
        ):
            memory = []
            for index in range(1, reloads + 1):
                old = server.send("/model").version
                write_version(index)
                os.kill(server.process.pid, signal.SIGHUP)
                while server.send("/model").version == old:
                    time.sleep(0.1)
                answered = len(first)
                while len(first) < answered + 5:  # By now the old version has been freed.
                    time.sleep(0.1)
                memory.append(server.megabytes())
    bodies = defaultdict(set)
    for answer in first + second:
        bodies[answer.version].add(answer.body)
    print("Statuses", dict(Counter(answer.status for answer in first + second)))
    print("Different answers under each version:", {v: len(seen) for v, seen in bodies.items()})
    print("MB after each reload:", *map(round, memory), f"({memory[-1] / memory[0] - 1:+.1%})")


@app.command
def models(requests: int = 60, short_side: int = 640) -> None:
    """The latency of one model, alone and as one of three. The two servers are asked by turns."""
    with tempfile.TemporaryDirectory() as folder:
        for name in "abc":
            shutil.copy(BUILT_IN_FILE, Path(folder, f"{name}.safetensors"))
        flags = (*SERVE, "--short-side", short_side)
        with (
            serving(*flags, "--model", Path(folder, "a.safetensors")) as alone,
            serving(*flags, "--models", folder) as among,
        ):
            times = {"Alone": (alone, []), "One of three": (among, [])}
            for _ in range(requests):
                for server, seconds in times.values():
                    answer = server.send("/detect?model=a", PHOTO)
                    assert answer.status == 200
                    seconds.append(answer.seconds)
            for name, (server, seconds) in times.items():
                print(
                    f"{name}: median {1000 * median(seconds):.1f} ms, {server.megabytes():.0f} MB"
                )


if __name__ == "__main__":
    app()
