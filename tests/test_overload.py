"""Limits, a full queue, clients that leave, and engines that fail."""

import gc
import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from PIL import Image

from frcnn.service import scheduler
from frcnn.service.http import protocol, uploads
from tests.servers import in_thread, until
from tests.support import encoded

RED, GREEN = (encoded(Image.new("RGB", (300, 300), colour), "BMP") for colour in ("red", "lime"))
SMALL = encoded(Image.new("RGB", (32, 32), "lime"))
DEEPSTACK = "/v1/vision/detection"
WORK_ROUTES = ("/detect", "/draw", "/hf/object-detection", DEEPSTACK, "/v1/vision/custom/dummy")


@contextmanager
def connected(client):
    with socket.create_connection((client.base_url.host, client.base_url.port), 30) as connection:
        yield connection


@contextmanager
def started_upload(client, header, body=b"", path="/detect"):
    """A connection that has sent a request's head, and as much of its body as is given."""
    with connected(client) as connection:
        connection.sendall(f"POST {path} HTTP/1.1\r\nHost: x\r\n{header}\r\n\r\n".encode() + body)
        yield connection


def status_on(connection):
    return int(connection.recv(12).split()[1])


def label(response):
    return response.json()["detections"][0]["label"]


@contextmanager
def held_up(client, stages, **first_params):
    """While this lasts, a worker is stuck on a request. Gives a way to send more."""
    stages.open.clear()
    calls = stages.calls
    with ThreadPoolExecutor(4) as threads:

        def send(body, **params):
            return threads.submit(client.post, "/detect", content=body, params=params)

        first = send(RED, **first_params)
        try:
            until(lambda: stages.calls > calls)
            yield send
        finally:
            stages.open.set()
    assert label(first.result()) == "red"


def waiting(client):
    return client.service.scheduler.waiting


@pytest.mark.parametrize(
    ("settings", "header", "body", "status"),
    [
        ({}, "Content-Length: 1000000000", b"", 413),
        ({"max_upload_mb": 0.001}, "Transfer-Encoding: chunked", b"800\r\n" + bytes(2048), 413),
        ({"upload_timeout": 0.1}, "Content-Length: 100", b"", 408),
        ({"upload_timeout": 0.1}, "Content-Length: 100", b"half", 408),
        ({"api_key": "sesame"}, "Content-Length: 100", b"", 401),
        ({}, "X-Long: " + "a" * 70_000, b"", 431),
        ({}, "Transfer-Encoding: chunked", b"1\r\na\r\n" * 3000, 413),
        ({}, "Content-Length: many", b"", 400),
    ],
    ids=lambda value: str(value)[:30],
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
            until(lambda: waiting(client) == 0)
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


def test_headers_that_never_end_are_cut_off(stages, monkeypatch):
    monkeypatch.setattr(protocol, "HEAD_SECONDS", 0.1)
    with in_thread(stages.detector) as client, connected(client) as slow:
        slow.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\nGET /healthz HTTP/1.1\r\nX-")
        received = slow.makefile("rb").read()
    assert received.startswith(b"HTTP/1.1 200")
    assert b"HTTP/1.1 408" in received


def test_a_client_that_reads_nothing_is_cut_off(stages, monkeypatch):
    monkeypatch.setattr(protocol, "SEND_SECONDS", 0.1)
    with in_thread(stages.detector) as client, connected(client) as deaf:
        deaf.sendall(b"GET /swagger/swagger-ui-bundle.js HTTP/1.1\r\nHost: x\r\n\r\n" * 200)
        until(lambda: client.server.server_state.connections)
        until(lambda: not client.server.server_state.connections)


def test_a_refused_body_is_dropped_up_to_a_limit(stages, monkeypatch):
    monkeypatch.setattr(protocol, "MAX_UNWANTED_BYTES", 1_000_000)
    with in_thread(stages.detector, api_key="sesame") as client:
        assert client.post("/detect", content=bytes(900_000)).status_code == 401
        with started_upload(client, "Content-Length: 60000000") as sent:
            assert status_on(sent) == 401
            with pytest.raises(ConnectionError):
                sent.sendall(bytes(59_000_000))


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b'{"image": "AAAA", ' + b'"key": 1, ' * 2000 + b'"last": 1}', 413),
        (b'{"image": ' + b"[" * 20_000, 413),
        (b"[" + b"[]," * 10_000 + b"[]]", 413),
        (b'{"' + b"k" * 20_000 + b'": 1}', 413),
        (b"&".join(b"field%d=1" % index for index in range(40)), 413),
        (b'{"image": "AAAA', 422),
        (b'{"image": "!"}', 422),
        (b'{"image": "AAAA", "image": "AAAA"}', 422),
        (b"junk", 415),
        (SMALL[:60], 422),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_body_is_refused_without_the_engine(stages, body, status):
    with in_thread(stages.detector, workers=1) as client:
        calls = stages.calls
        assert client.post("/detect", content=body).status_code == status
        assert stages.calls == calls


def test_every_work_route_checks_the_key_first_and_room_second(stages):
    with in_thread(stages.detector, workers=1, queue_size=1, api_key="sesame") as client:
        client.headers["X-API-Key"] = "sesame"
        with held_up(client, stages) as send:
            send(GREEN)
            until(lambda: waiting(client) == 1)
            for path in WORK_ROUTES:
                for key, status in (("wrong", 401), ("sesame", 503)):
                    head = f"X-API-Key: {key}\r\nContent-Length: 100"
                    with started_upload(client, head, path=path) as sent:
                        assert status_on(sent) == status
            for key, status in (("wrong", 401), ("sesame", 503)):
                form = {"files": {"image": SMALL}, "data": {"api_key": key}}
                assert httpx.post(client.base_url.join(DEEPSTACK), **form).status_code == status


def test_stalled_uploads_with_no_key_shut_nobody_out(stages, monkeypatch):
    monkeypatch.setattr(uploads, "KEYLESS_BYTES", 400_000)
    with (
        in_thread(stages.detector, api_key="sesame", upload_memory_mb=0.4) as client,
        started_upload(client, "Content-Length: 900000", bytes(399_000), DEEPSTACK) as stalled,
    ):
        visits = client.service.gate._uploads.visits
        until(lambda: visits and visits[0].size == 399_000)
        keyed = client.post("/detect", content=GREEN, headers={"X-API-Key": "sesame"})
        assert label(keyed) == "green"
        key_last = [("image", GREEN), ("api_key", (None, "sesame"))]
        assert client.post(DEEPSTACK, files=key_last).json()["predictions"][0]["label"] == "green"
        assert status_on(stalled) == 503


def test_large_bodies_leave_room_for_small_ones(stages, monkeypatch):
    monkeypatch.setattr(uploads, "SMALL_BODY_BYTES", 1000)
    with in_thread(stages.detector, workers=1, upload_memory_mb=0.55) as client:
        with held_up(client, stages) as send:
            assert send(GREEN).result().status_code == 503
            small = send(SMALL)
            until(lambda: waiting(client) == 1)
        assert label(small.result()) == "green"


def test_large_images_take_turns_and_hold_no_worker_while_they_wait(stages, monkeypatch):
    monkeypatch.setattr(scheduler, "LARGE_JOB_BYTES", 300 * 300)
    monkeypatch.setattr(stages.detector, "memory_for", lambda header, _: 4 * header.width**2)
    with in_thread(stages.detector, workers=2, queue_size=2) as client:
        with held_up(client, stages) as send:
            calls = stages.calls
            large = [send(GREEN), send(GREEN)]
            until(lambda: client.service.scheduler._large_jobs.waiting == 2)
            assert "large or tiled" in send(GREEN).result().json()["detail"]
            assert stages.calls == calls
            small = send(SMALL)
            until(lambda: stages.calls == calls + 1)  # It has reached the other worker.
        assert [label(answer.result()) for answer in (*large, small)] == ["green"] * 3


def test_others_get_a_turn_between_tiles(stages, monkeypatch):
    widths, classify = [], stages.detector._find

    def noting(image, *rest):
        widths.append(image.width)
        return classify(image, *rest)

    with in_thread(stages.detector, workers=1) as client:
        monkeypatch.setattr(stages.detector, "_find", noting)
        with held_up(client, stages, tile=128) as send:
            send(SMALL)
            until(lambda: waiting(client) == 1)
    assert widths[:3] == [300, 32, 128]


def test_a_tiled_request_stops_when_its_client_leaves(stages):
    with in_thread(stages.detector, workers=1) as client:
        calls = stages.calls
        stages.open.clear()
        with started_upload(client, f"Content-Length: {len(RED)}", RED, "/detect?tile=64"):
            until(lambda: stages.calls > calls)
        until(lambda: not client.server.server_state.connections)
        client.get("/healthz")  # A round trip, in which the request learns of it.
        stages.open.set()
        until(lambda: 'status="499"' in client.get("/metrics").text)
        assert stages.calls == calls + 1


def test_work_that_is_interrupted_gets_a_503(stages):
    with (
        in_thread(stages.detector) as client,
        started_upload(client, "Content-Length: 100", b"half") as slow,
    ):
        gate = client.service.gate
        until(lambda: gate.open_requests)
        client.server.servers[0].get_loop().call_soon_threadsafe(gate.interrupt_all)
        assert status_on(slow) == 503


def test_a_network_that_gives_nan_is_a_500(stages, monkeypatch):
    def not_finite(*_):
        raise FloatingPointError("the network's output is not finite")

    with in_thread(stages.detector) as client:
        monkeypatch.setattr(stages.detector, "_find", not_finite)
        assert client.post("/detect", content=RED).status_code == 500


def answered(client):
    (family,) = client.service.metrics.requests.collect()
    return sum(sample.value for sample in family.samples if sample.name.endswith("_total"))


def test_no_body_is_left_for_the_garbage_collector(stages):
    """A process that has imported torch almost never collects its oldest objects."""
    junk = bytes(2_000_000)
    part = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
    form = "Content-Type: multipart/form-data; boundary=b\r\n"
    requests = [
        ("", junk, 0),
        ("", RED + junk, 0),
        ("", b'{"image": "' + b"!" * len(junk) + b'"}', 0),
        ("", junk, 1),
        (form, part + RED + junk + b"\r\n--b--", 0),
        (form, part + junk + b"\r\n" + part + b"\r\n--b--", 0),
        (form, part + junk, 1),
    ]
    with in_thread(stages.detector, workers=1) as client:
        client.post("/detect", content=RED)
        gc.disable()
        tracemalloc.start()
        try:
            for stays in (True, False):
                for header, body, missing in requests:
                    head = f"{header}Content-Length: {len(body) + missing}"
                    with started_upload(client, head, body) as sent:
                        if stays and not missing:
                            status_on(sent)
            state = client.server.server_state
            until(lambda: answered(client) == 1 + 2 * len(requests))
            until(lambda: len(state.connections) == 1 and not state.tasks)
            client.get("/healthz")
            kept, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
            gc.enable()
    assert kept < len(junk)
