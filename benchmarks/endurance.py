"""The default service under overload, over a long run, and against huge inputs."""

import asyncio
import random
import resource
import socket
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from statistics import median, quantiles

import uvloop
from cyclopts import App
from PIL import Image

from benchmarks.harness import Answer, Server, in_parallel, serving
from frcnn.model.imaging.decoding import find_images
from tests.support import encoded

app = App(result_action="return_none")
SERVE = ("frcnn", "serve", "--device", "cpu")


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
def overload(images: Path, seconds: int = 120, factor: int = 10) -> None:
    """Requests arrive at `factor` times the peak rate, whatever the answers. Then SIGTERM."""
    photos = [photo.read_bytes() for photo in find_images(images)[:24]]
    with serving(*SERVE) as server:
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
def soak(images: Path, requests: int = 5000) -> None:
    """Every request has a size and an aspect ratio of its own."""
    photos = [Image.open(photo).convert("RGB") for photo in find_images(images)[:20]]
    with serving(*SERVE) as server:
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


@app.command
def huge(cap_gb: float = 4) -> None:
    """Oversized and very large inputs, with the process's data memory capped."""
    bomb = encoded(Image.new("1", (20_000, 20_000)))
    large = Image.radial_gradient("L").resize((11_550, 8660)).convert("RGB")
    files = [encoded(large, "JPEG"), encoded(large, "PNG", compress_level=1)]
    with serving(*SERVE) as server:
        cap = int(cap_gb * 2**30)
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        answer = server.send("/detect", bomb)
        print(f"400-megapixel PNG: {answer.status} in {answer.seconds:.3f} s")
        for header, piece in {
            "Content-Length: 1000000000": bytes(10**6),
            "Transfer-Encoding: chunked": b"F4240\r\n" + bytes(10**6) + b"\r\n",
        }.items():
            with socket.create_connection(("127.0.0.1", server.port)) as connection:
                start = time.perf_counter()
                with suppress(ConnectionError):
                    connection.sendall(
                        f"POST /detect HTTP/1.1\r\nHost: x\r\n{header}\r\n\r\n".encode()
                    )
                    for _ in range(1000):
                        connection.sendall(piece)
                status = connection.recv(12)[9:].decode()
            print(f"1 GB body, {header}: {status} in {time.perf_counter() - start:.3f} s")
        answers = in_parallel(lambda index: server.send("/detect", files[index % 2]), 32, 32)
        print("32 images of 100 megapixels:", dict(Counter(answer.status for answer in answers)))
        print(f"Peak {server.megabytes('VmHWM'):.0f} MB; /healthz {server.send('/healthz').status}")


if __name__ == "__main__":
    app()
