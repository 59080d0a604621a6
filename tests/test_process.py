"""`frcnn serve` as a real process: what it logs, whom it calls, and how it stops."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from frcnn import FrcnnError
from frcnn.service.http import server
from frcnn.service.settings import Settings
from frcnn.service.sources import Sources
from frcnn.weights.catalogue import DETR
from tests.servers import in_process, until
from tests.support import ASTRONAUT, ROOT

# Python imports this at start-up, in child processes too. It stops each attempt and notes it.
WATCHER = """
import pathlib, sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request"):
        pathlib.Path(__file__).with_name("called-out").write_text(f"{event} {arguments}")
        raise OSError("no network")
sys.addaudithook(watch)
pathlib.Path(__file__).with_name("watching").touch()
"""


@pytest.mark.usefixtures("detector")
def test_a_first_start_calls_nobody_logs_json_and_drains_on_sigterm(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WATCHER)
    (downloads := tmp_path / "cache" / "downloads").mkdir(parents=True)
    (downloads / DETR.file_name).symlink_to(DETR.path)
    (home := tmp_path / "home").mkdir()
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT / 'src'}",
        "FRCNN_CACHE_DIR": str(downloads.parent),
        "FRCNN_DEVICE": "cpu",
        "FRCNN_API_KEY": "sesame",
    }
    log = tmp_path / "log"
    with (
        in_process(log, env=env) as (process, url),
        httpx.Client(base_url=url, headers={"X-API-Key": "sesame"}, timeout=120) as client,
        ThreadPoolExecutor(20) as threads,
    ):
        assert httpx.get(f"{url}/model?key=sesame").status_code == 401
        image = ASTRONAUT.read_bytes()
        with socket.create_connection((client.base_url.host, client.base_url.port)) as slow:
            head = "POST /detect HTTP/1.1\r\nHost: x\r\nX-API-Key: sesame"
            slow.sendall(f"{head}\r\nContent-Length: {len(image)}\r\n\r\n".encode())
            answers = [threads.submit(client.post, "/detect", content=image) for _ in range(20)]
            until(lambda: any(answer.done() for answer in answers))
            process.terminate()
            until(lambda: client.get("/readyz").status_code == 503)
            until(lambda: client.post("/detect").status_code == 503)
            assert client.get("/healthz").status_code == 200
            assert len({answer.result().raise_for_status().text for answer in answers}) == 1
            slow.sendall(image)
            assert slow.recv(12) == b"HTTP/1.1 200"
        assert process.wait(30) == 0

    assert (tmp_path / "watching").exists()
    assert not (tmp_path / "called-out").exists()
    assert list(home.iterdir()) == []
    records = [json.loads(line) for line in log.read_text().splitlines()]
    (start,) = [r["message"] for r in records if r["message"].startswith("Serving")]
    assert start.startswith("Serving resnet50-lite on cpu with openvino in ")
    assert len({r["request_id"] for r in records if r.get("status") == 200}) == 21
    assert "sesame" not in log.read_text()


def test_a_failed_start_is_one_line(checkpoint):
    command = [
        sys.executable,
        "-m",
        "frcnn",
        "serve",
        "--port=0",
        f"--model={checkpoint}",
        "--labels=a",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert "1 labels, but the model has 3 classes" in line


def test_a_server_that_loses_the_race_for_its_port_says_so(stages, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with socket.socket() as rival:
        rival.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        rival.bind(("127.0.0.1", 0))
        # The rival starts to listen while this server is loading its model.
        sources = Sources(lambda _: rival.listen() or stages.detector)
        with pytest.raises(FrcnnError, match=r"cannot listen on 127\.0\.0\.1.*try --port"):
            server.serve(sources, Settings(), *rival.getsockname(), server.Shutdown(0, 0))
