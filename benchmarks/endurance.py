"""The default service under overload, over a long run, and against huge inputs."""

import random
import resource
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median, quantiles

from cyclopts import App
from PIL import Image

from benchmarks.harness import Answer, in_parallel, serving
from frcnn.model.images import find_images
from tests.support import encoded

app = App(result_action="return_none")
SERVE = ("frcnn", "serve", "--device", "cpu")


@app.command
def overload(images: Path, seconds: int = 120, factor: int = 10) -> None:
    """Requests arrive at `factor` times the peak rate, whatever the answers. Then SIGTERM."""
    photos = [photo.read_bytes() for photo in find_images(images)[:24]]
    with serving(*SERVE) as server, ThreadPoolExecutor(200) as threads:
        expected = [server.send("/detect", photo).body for photo in photos]
        peak = max(server.throughput(photos, clients, 120) for clients in (2, 16))
        start, sent, probes = time.perf_counter(), [], []
        for index in range(int(seconds * factor * peak)):
            time.sleep(max(0, start + index / (factor * peak) - time.perf_counter()))
            sent.append(threads.submit(server.send, "/detect", photos[index % len(photos)]))
            if index % 10 == 0:
                probes.append(threads.submit(server.send, "/healthz"))
        served = sum(future.done() and future.result().status == 200 for future in sent)
        time.sleep(0.1)
        unanswered = sum(not future.done() for future in sent)
        server.process.terminate()
        answers = [future.result() for future in sent]
        exit_code = server.process.wait(60)
    wrong = sum(
        a.status == 200 and a.body != expected[i % len(photos)] for i, a in enumerate(answers)
    )
    p99 = quantiles((probe.result().seconds for probe in probes), n=100)[98]
    print(f"Statuses {dict(Counter(answer.status for answer in answers))}, {wrong} wrong answers")
    print(f"{served / seconds:.1f} images/s, {served / seconds / peak:.0%} of the peak {peak:.1f}")
    print(f"/healthz p99 {1000 * p99:.0f} ms")
    print(f"SIGTERM with {unanswered} requests open: all answered, exit code {exit_code}")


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
