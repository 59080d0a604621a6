"""The HTTP contract."""

import base64
import io
import json

import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from tests.servers import in_thread
from tests.support import COFFEE, encoded

JPEG = COFFEE.read_bytes()
BASE64 = base64.b64encode(JPEG).decode()


@pytest.mark.parametrize(
    "request_",
    [
        {"files": {"image": ("coffee.jpg", JPEG, "image/jpeg")}},
        {"files": {"file": ("notes.txt", JPEG, "text/plain")}},
        {"content": JPEG},
        {"content": JPEG, "headers": {"content-type": "application/x-www-form-urlencoded"}},
        {"content": JPEG, "headers": {"content-type": "application/json"}},
        {"content": [JPEG[:999], JPEG[999:]]},
        {"json": {"image": BASE64}},
        {"json": {"image": f"data:image/jpeg;base64,{BASE64}"}},
        {"content": json.dumps({"image": base64.encodebytes(JPEG).decode()})},
    ],
)
def test_every_way_of_sending_an_image_gives_the_python_answer(client, detector, request_):
    assert client.post("/detect", **request_).json() == detector.detect(JPEG).model_dump()


def test_the_response_has_the_documented_shape(client):
    response = client.post("/detect", content=JPEG)
    body = response.json()
    assert list(body) == ["model", "image", "im_info", "detections", "truncated"]
    assert (body["model"], body["image"]) == ("resnet50-lite", {"width": 600, "height": 400})
    assert body["im_info"] == {"height": 640, "width": 960, "scale": 1.6}
    assert list(body["detections"][0]) == ["label", "class_id", "score", "box"]
    stages = [entry.split(";dur=")[0] for entry in response.headers["server-timing"].split(", ")]
    assert stages == "queue decode resize trunk proposals pooling head postprocess".split()


def test_query_options_take_effect(client):
    def detect(**params):
        return client.post(
            "/detect", content=JPEG, params={"score_threshold": 0.01} | params
        ).json()

    chosen = detect(labels=["cup", "spoon"])["detections"]
    assert {d["label"] for d in chosen} == {"cup", "spoon"}
    assert len(detect(labels=["cup", "spoon"], iou_threshold=0.95)["detections"]) > len(chosen)
    cut = detect(max_detections=2, proposals=True)
    assert (len(cut["detections"]), cut["truncated"]) == (2, True)
    assert 100 < len(cut["proposals"]) <= 300


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({}, 415, "empty"),
        ({"content": b"<html>"}, 415, "supported format"),
        ({"content": JPEG[:20_000]}, 422, "cut off"),
        ({"content": JPEG, "params": {"score_treshold": 0.1}}, 422, "score_treshold"),
        ({"content": JPEG, "params": {"score_threshold": 50}}, 422, "score_threshold"),
        ({"content": JPEG, "params": {"iou_threshold": "nan"}}, 422, "iou_threshold"),
        ({"content": JPEG, "params": {"labels": "unicorn"}}, 422, "'unicorn'"),
        ({"content": JPEG, "params": {"tile": 64}}, 422, "over the limit of 100"),
        ({"json": {"image": "http://127.0.0.1/cat.jpg"}}, 422, "never fetched"),
        ({"json": {"image": "not base64!"}}, 422, "base64"),
        ({"json": {"image": BASE64, "score_threshold": 0.1}}, 422, "score_threshold"),
        ({"content": b'{"image": '}, 422, "JSON"),
        ({"files": [("image", JPEG), ("image", JPEG)]}, 422, "has 2"),
        ({"files": {"photo": (None, "photo.jpg")}}, 422, "not photo"),
        ({"files": {"image": (None, "photo.jpg")}}, 422, "@photo.jpg"),
        ({"files": {"image": JPEG}, "data": {"score_threshold": "0.1"}}, 422, "query string"),
        ({"content": JPEG, "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
    ],
)
def test_bad_input_gets_a_problem_that_names_the_cause(client, request_, status, cause):
    response = client.post("/detect", **request_)
    assert response.headers["content-type"] == "application/problem+json"
    assert response.status_code == response.json()["status"] == status
    assert cause in response.json()["detail"]


def test_probes_and_the_models_description(client):
    assert client.get("/healthz").json() == client.get("/readyz").json() == {"status": "ok"}
    model = client.get("/model").json()
    assert (model["name"], model["device"], model["engine"]) == ("resnet50-lite", "cpu", "openvino")
    assert (len(model["labels"]), model["spec"]["resize"]["short_side"]) == (80, 640)
    assert [client.get(path).json()["status"] for path in ("/detect", "/nothing")] == [405, 404]


def test_draw_returns_the_image_with_boxes(client):
    plain, drawn = (
        client.post("/draw", content=JPEG, params={"score_threshold": t}) for t in (1, 0.5)
    )
    assert Image.open(io.BytesIO(drawn.content), formats=["JPEG"]).size == (600, 400)
    assert plain.content != drawn.content


def test_metrics_count_requests_and_time_stages(stages):
    with in_thread(stages.detector) as client:
        for body in (JPEG, JPEG, b"junk"):
            client.post("/detect", content=body)
        client.get("/a-path-that-must-not-become-a-label")
        families = text_string_to_metric_families(client.get("/metrics").text)
    values = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert values["frcnn_requests_total", "dummy", "/detect", "200"] == 2
    assert values["frcnn_requests_total", "dummy", "/detect", "415"] == 1
    assert values["frcnn_requests_total", "", "other", "404"] == 1
    assert values["frcnn_stage_seconds_count", "dummy", "trunk"] == 2
    assert values["frcnn_batch_size_sum", "dummy"] == 2
    assert values[("frcnn_queue_depth",)] == 0


def test_the_api_key_guards_all_but_probes_and_docs(stages):
    image = encoded(Image.new("RGB", (8, 8)))
    with in_thread(stages.detector, api_key="sesame") as client:
        for path in ("/detect", "/draw", "/hf/object-detection", "/v1/vision/detection"):
            for headers, status in [
                ({}, 401),
                ({"X-API-Key": "sésame".encode()}, 401),
                ({"X-API-Key": "sesame"}, 200),
                ({"Authorization": "Bearer sesame"}, 200),
            ]:
                assert client.post(path, content=image, headers=headers).status_code == status
        assert client.post("/v1/vision/custom/list").status_code == 401
        assert client.post("/v1/vision/custom/nothing", content=image).status_code == 401
        assert {client.get(path).status_code for path in ("/model", "/models", "/metrics")} == {401}
        for path in ("/healthz", "/readyz", "/", "/docs", "/swagger/swagger-ui-bundle.js"):
            assert client.get(path).status_code == 200
        assert {"ApiKey": []} in client.get("/openapi.json").json()["paths"]["/detect"]["post"][
            "security"
        ]


@pytest.mark.parametrize("allowed", [(), ("https://app.example",)])
def test_cors_is_off_unless_asked_for(stages, allowed):
    with in_thread(stages.detector, cors_origins=allowed) as client:
        response = client.get("/model", headers={"Origin": "https://app.example"})
    assert response.headers.get_list("access-control-allow-origin") == list(allowed)


def test_a_plain_request_id_is_echoed_and_any_other_replaced(client):
    plain, odd = (client.get("/healthz", headers={"X-Request-ID": id_}) for id_ in ("a-1", 'x" y'))
    assert plain.headers["x-request-id"] == "a-1"
    assert odd.headers["x-request-id"].isalnum()
