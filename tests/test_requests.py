"""Requests as ordinary clients write them: each spelling of an image, and each option."""

import base64
import json
from unittest.mock import patch
from urllib.parse import quote, quote_from_bytes, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from frcnn.model.results import Box, Detection
from frcnn.service.http import wrappings
from frcnn.service.http.forms import UploadParser
from frcnn.service.http.schemas import Base64Image
from frcnn.service.http.wrappings import unwrap
from tests.servers import DummyStages, in_thread
from tests.support import encoded

GREEN = encoded(Image.new("RGB", (61, 40), "lime"), "JPEG")
HF, DEEPSTACK = "/hf/object-detection", "/v1/vision/detection"
ALPHABETS = (base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes)
CONTAINERS = (
    lambda text: text,
    lambda text: "\ufeff" + text + "\r\n",
    lambda text: quote(text, safe=""),
    lambda text: json.dumps({"image": text}),
    lambda text: "\ufeff" + json.dumps({"image": text}, indent=2),
    lambda text: json.dumps({"image": text}).replace("/", "\\/").replace("+", "\\u002B"),
    lambda text: urlencode({"image": text}),
    lambda text: f"image={text}",
)


@pytest.fixture(scope="module")
def dummy():
    with in_thread(DummyStages().detector) as client:
        yield client


def labels_in(response):
    body = response.raise_for_status().json()
    found = body if isinstance(body, list) else body.get("detections", body.get("predictions"))
    return [item["label"] for item in found]


@pytest.mark.parametrize("container", CONTAINERS)
@given(
    data=st.binary(min_size=1, max_size=200),
    alphabet=st.sampled_from(ALPHABETS),
    padded=st.booleans(),
    prefix=st.sampled_from(["", "data:image/jpeg;base64,", "data:;charset=utf-8;base64,"]),
)
def test_every_spelling_of_base64_gives_the_same_bytes(container, data, alphabet, padded, prefix):
    text = alphabet(data).decode()
    parser = UploadParser()
    parser.write(container(prefix + (text if padded else text.rstrip("=\n"))).encode())
    assert unwrap(parser.finish().take_image(), Base64Image, "image")[0] == data


@pytest.mark.parametrize("path", ["/detect", HF, DEEPSTACK])
@pytest.mark.parametrize(
    "request_",
    [
        {"files": {"image": (None, GREEN)}},
        {"files": {"upload": (None, GREEN, "image/jpeg")}},
        {"files": {"image": (None, base64.b64encode(GREEN))}},
        {"data": {"image": base64.b64encode(GREEN).decode()}},
        {"content": base64.b64encode(GREEN)},
        {"content": encoded(Image.new("RGB", (ord("="), 40), "lime"), "GIF")},  # GIF87a=
        {
            "content": GREEN,
            "headers": {
                "Connection": "Upgrade, HTTP2-Settings",
                "Upgrade": "h2c",
                "HTTP2-Settings": "AAMAAABk",
            },
        },
    ],
)
def test_an_image_is_found_however_it_is_sent(dummy, path, request_):
    assert labels_in(dummy.post(path, **request_)) == ["green"]


@pytest.mark.parametrize(
    ("path", "request_"),
    [
        (f"{HF}?threshold=1", {"content": GREEN}),
        (
            HF,
            {"json": {"inputs": base64.b64encode(GREEN).decode(), "parameters": {"threshold": 1}}},
        ),
        (f"{DEEPSTACK}?min_confidence=1", {"files": {"image": GREEN}}),
        (f"{DEEPSTACK}?labels=red", {"files": {"image": GREEN}}),
        (DEEPSTACK, {"files": {"image": GREEN}, "data": {"min_confidence": "1,0", "api_key": ""}}),
    ],
)
def test_an_option_of_a_compatibility_route_is_used(dummy, path, request_):
    assert labels_in(dummy.post(path, **request_)) == []


@pytest.mark.parametrize("path", ["/detect", "/draw", HF, DEEPSTACK, "/v1/vision/custom/dummy"])
@pytest.mark.parametrize(
    "request_",
    [
        {"content": GREEN, "params": {"conf": 1}},
        {"files": {"image": GREEN}, "data": {"conf": "1"}},
        {"data": {"image": base64.b64encode(GREEN).decode(), "conf": "1"}},
        {"json": {"conf": 1}},
    ],
)
def test_an_unknown_option_is_refused_by_name(dummy, path, request_):
    response = dummy.post(path, **request_)
    assert (response.status_code, "conf" in response.text) == (422, True)


@pytest.mark.parametrize(
    ("path", "request_", "name"),
    [
        ("/detect?tile=64&tile=128", {"content": GREEN}, "tile"),
        (HF, {"json": {"inputs": "", "parameters": {"top_k": 1}}}, "top_k"),
        (
            f"{HF}?threshold=0",
            {"json": {"inputs": "", "parameters": {"threshold": 1}}},
            "threshold",
        ),
        (f"{DEEPSTACK}?min_confidence=0", {"data": {"min_confidence": "1"}}, "min_confidence"),
        ("/v1/vision/custom/dummy?model=other", {"content": GREEN}, "model"),
        ("/v1/vision/custom/list?sort=name", {}, "sort"),
    ],
)
def test_an_option_that_cannot_be_used_is_refused_by_name(dummy, path, request_, name):
    response = dummy.post(path, **request_)
    assert (response.status_code, name in response.text) == (422, True)


def test_frigate_gets_no_more_rows_than_it_holds_and_others_get_all(stages, monkeypatch):
    box = Box(xmin=0, ymin=0, xmax=9, ymax=9)
    crowd = [Detection(label="red", class_id=1, score=0.9, box=box)] * 27
    monkeypatch.setattr(stages.detector, "_labelled", lambda _: crowd)
    with in_thread(stages.detector) as client:

        def rows(query="", **form):
            sent = {"files": {"image": GREEN}, "data": {"api_key": ""} | form}
            return client.post(DEEPSTACK + query, **sent).json()["count"]

        assert rows() == rows("?min_confidence=0,4") == 20
        assert rows(min_confidence="0,45") == rows("?max_detections=50") == 27


def test_draw_skips_the_model_when_no_box_could_pass(stages):
    with in_thread(stages.detector) as client:
        calls = stages.calls
        response = client.post("/draw?score_threshold=1", content=GREEN)
    assert (response.headers["content-type"], stages.calls) == ("image/jpeg", calls)


@given(st.binary(min_size=1, max_size=200), st.integers(3, 40), st.booleans(), st.booleans())
def test_base64_is_read_the_same_wherever_it_is_sliced(image, size, padded, quoted):
    text = base64.encodebytes(image)
    text = text if padded else text.rstrip(b"=\n")
    text = quote_from_bytes(text, safe="").encode() if quoted else text
    with patch.object(wrappings, "SLICE_BYTES", size):
        assert wrappings._from_base64(text) == image
