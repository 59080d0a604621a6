"""Limits, a full queue, clients that leave, and engines that fail."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from PIL import Image

from frcnn.service import scheduler
from tests.servers import in_thread, until
from tests.support import encoded

RED, GREEN = (encoded(Image.new("RGB", (300, 300), colour), "BMP") for colour in ("red", "lime"))


@contextmanager
def started_upload(client, header, body=b""):
    """A connection that has sent a request's head, and as much of its body as is given."""
    with socket.create_connection((client.base_url.host, client.base_url.port), 30) as connection:
        connection.sendall(f"POST /detect HTTP/1.1\r\nHost: x\r\n{header}\r\n\r\n".encode() + body)
        yield connection


def status_on(connection):
    return int(connection.recv(12).split()[1])


def label(response):
    return response.json()["detections"][0]["label"]


@contextmanager
def held_up(client, stages):
    """While this lasts, the only worker is stuck on a request. Gives a way to send more."""
    stages.open.clear()
    calls = stages.calls
    with ThreadPoolExecutor(4) as threads:

        def send(body):
            return threads.submit(client.post, "/detect", content=body)

        first = send(RED)
        try:
            until(lambda: stages.calls > calls)
            yield send
        finally:
            stages.open.set()
    assert label(first.result()) == "red"


def waiting(client):
    return client.app.state.service.scheduler.waiting


@pytest.mark.parametrize(
    ("settings", "header", "body", "status"),
    [
        ({}, "Content-Length: 1000000000", b"", 413),
        ({"max_upload_mb": 0.001}, "Transfer-Encoding: chunked", b"800\r\n" + bytes(2048), 413),
        ({"upload_timeout": 0.1}, "Content-Length: 100", b"", 408),
        ({"upload_timeout": 0.1}, "Content-Length: 100", b"half", 408),
        ({"api_key": "sesame"}, "Content-Length: 100", b"", 401),
    ],
)
def test_refusals_do_not_wait_for_the_body(stages, settings, header, body, status):
    with (
        in_thread(stages.detector, **settings) as client,
        started_upload(client, header, body) as sent,
    ):
        assert status_on(sent) == status


def test_too_many_pixels_are_refused_from_the_header(stages):
    with in_thread(stages.detector, max_megapixels=0.05) as client:
        response = client.post("/detect", content=RED[:200])
    assert response.status_code == 413
    assert "300×300" in response.json()["detail"]


def test_uploads_share_a_memory_budget(stages):
    with in_thread(stages.detector, workers=1, max_upload_mb=0.3, upload_memory_mb=0.4) as client:
        with held_up(client, stages):
            assert client.post("/detect", content=GREEN).status_code == 503
        assert label(client.post("/detect", content=GREEN)) == "green"


def test_a_full_queue_refuses_at_once_and_probes_still_answer(stages):
    with in_thread(stages.detector, workers=1, queue_size=2) as client:
        with held_up(client, stages) as send:
            queued = [send(GREEN), send(RED)]
            until(lambda: waiting(client) == 2)
            refused = client.post("/detect", content=RED)
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
            assert client.get("/healthz").status_code == 200
        assert [label(answer.result()) for answer in queued] == ["green", "red"]


def test_work_past_its_deadline_is_dropped_and_fails_alone(stages):
    with in_thread(stages.detector, workers=1, queue_timeout=0.1) as client:
        with held_up(client, stages) as send:
            calls = stages.calls
            assert send(GREEN).result().status_code == 503
        assert label(client.post("/detect", content=GREEN)) == "green"
        assert stages.calls == calls + 1


def test_work_whose_client_has_gone_is_dropped(stages):
    with in_thread(stages.detector, workers=1) as client:
        with held_up(client, stages):
            calls = stages.calls
            with started_upload(client, f"Content-Length: {len(GREEN)}", GREEN):
                until(lambda: waiting(client) == 1)
            for _ in range(3):  # Round trips, in which the server sees the closed connection.
                client.get("/healthz")
        until(lambda: 'status="499"' in client.get("/metrics").text)
        assert stages.calls == calls


def test_an_engine_error_fails_only_its_own_request(stages):
    with in_thread(stages.detector) as client:
        stages.failures = 1
        failed = client.post("/detect", content=RED)
        assert failed.status_code == 500
        assert failed.headers["x-request-id"] in failed.json()["detail"]
        assert client.get("/healthz").status_code == 200
        assert label(client.post("/detect", content=RED)) == "red"


def test_a_dead_engine_fails_the_probes(stages):
    with in_thread(stages.detector) as client:
        stages.failures = 100
        assert client.post("/detect", content=RED).status_code == 500
        assert [client.get(path).status_code for path in ("/healthz", "/readyz")] == [503, 503]


def test_a_hung_engine_fails_the_probes(stages, monkeypatch):
    monkeypatch.setattr(scheduler, "HUNG_SECONDS", 0)
    with in_thread(stages.detector, workers=1) as client:
        with held_up(client, stages):
            assert client.get("/healthz").status_code == 503
        assert client.get("/healthz").status_code == 200
