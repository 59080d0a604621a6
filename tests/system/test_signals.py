"""A real process with the built-in model in a folder, under SIGHUP and SIGTERM."""

import shutil
import signal
import socket

import httpx

from frcnn.weights.catalogue import BUILT_IN_FILE
from tests.servers import in_process, until
from tests.support import CAT


def test_sighup_reloads_and_sigterm_ends_whatever_clients_do(tmp_path):
    (folder := tmp_path / "models").mkdir()
    file, log = folder / "pets.safetensors", tmp_path / "log"
    shutil.copy(BUILT_IN_FILE, file)
    labels = tmp_path / "labels.txt"
    labels.write_text("".join(f"old{index}\n" for index in range(80)))
    flags = ("--models", folder, "--labels", labels, "--short-side", 128, "--shutdown-seconds", 0.5)
    with (
        in_process(log, *flags) as (process, url),
        httpx.Client(base_url=url, timeout=60) as client,
    ):

        def reloaded():
            count = log.read_text().count("Reloaded")
            process.send_signal(signal.SIGHUP)
            until(lambda: log.read_text().count("Reloaded") > count, 120)
            answer = client.post("/detect?score_threshold=0", content=CAT.read_bytes())
            return answer.headers["x-model-version"], answer.json()["detections"][0]["label"]

        first = client.get("/model").json()["version"]
        labels.write_text(labels.read_text().replace("old", "new"))
        second, label = reloaded()
        assert second != first
        assert label.startswith("new")

        # This signal comes after an engine has been freed, which OpenVINO can make fatal.
        file.write_bytes(file.read_bytes()[:1_000_000])
        assert reloaded() == (second, label)
        assert "cut off" in client.get("/models").json()["failures"][0]["detail"]

        address = client.base_url.host, client.base_url.port
        with socket.create_connection(address) as deaf, socket.create_connection(address) as slow:
            deaf.sendall(b"GET /swagger/swagger-ui-bundle.js HTTP/1.1\r\nHost: x\r\n\r\n" * 200)
            head = "POST /detect HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\nExpect: 100-continue"
            slow.sendall(f"{head}\r\n\r\n".encode())
            assert slow.recv(100).startswith(b"HTTP/1.1 100")
            process.terminate()
            assert slow.recv(12) == b"HTTP/1.1 503"
            assert process.wait(60) == 0
    assert "Traceback" not in log.read_text()
