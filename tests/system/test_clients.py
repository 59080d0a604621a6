"""Generated and existing clients, unedited, against a live server."""

import importlib
import io
import json
import subprocess
import sys

import pytest
from deepstack.core import DeepstackException, DeepstackObject
from huggingface_hub import InferenceClient
from PIL import Image

from tests.servers import DummyStages, in_thread
from tests.support import ASTRONAUT

JPEG = ASTRONAUT.read_bytes()
CALLS = ("detect", "draw_detections")
TYPESCRIPT = """
import { readFileSync } from "fs";
import { Configuration, Detection, DetectionApi } from "./client";

const api = new DetectionApi(new Configuration({ basePath: process.argv[2] }));
const image = new Blob([readFileSync(process.argv[3])]);
api.detect({ image, scoreThreshold: 0.3 }).then((result) => {
  const best: Detection = result.detections[0];
  const found: [string, number, number] = [best.label, best.classId, best.box.xmax];
  console.log(JSON.stringify(found));
});
"""


@pytest.fixture
def best(detector):
    return detector.detect(JPEG).detections[0]


@pytest.fixture
def url(client):
    return str(client.base_url).rstrip("/")


@pytest.fixture
def run(client, tmp_path):
    """Runs a command in a folder that holds the OpenAPI document."""
    (tmp_path / "openapi.json").write_text(client.get("/openapi.json").text)

    def run(command):
        done = subprocess.run(command.split(), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_openapi_python_client(run, url, best, tmp_path, monkeypatch):
    flags = "--path openapi.json --meta none --fail-on-warning"
    run(f"{sys.executable} -m openapi_python_client generate {flags}")
    monkeypatch.syspath_prepend(tmp_path)
    package, models, types, detect, draw = (
        importlib.import_module(f"frcnn_serve_client{name}")
        for name in ("", ".models", ".types", *(f".api.detection.{call}" for call in CALLS))
    )
    with package.Client(url) as client:
        upload = models.ImageUpload(image=types.File(io.BytesIO(JPEG), "astronaut.jpg"))
        result = detect.sync(client=client, body=upload, score_threshold=0.3, labels=["person"])
        problem = detect.sync(client=client, body=types.File(io.BytesIO(b"junk")))
        drawn = draw.sync(client=client, body=types.File(io.BytesIO(JPEG)), score_threshold=1)
    assert Image.open(drawn.payload).format == "JPEG"
    assert isinstance(result.detections[0], models.Detection)
    assert result.detections[0].to_dict() == best.model_dump()
    assert (type(problem), problem.status) == (models.Problem, 415)


def test_openapi_generator_typescript(run, url, best, tmp_path):
    run("openapi-generator-cli generate -i openapi.json -g typescript-fetch -o client")
    (tmp_path / "main.ts").write_text(TYPESCRIPT)
    run("npm install --prefix . --no-audit --no-fund typescript@7 @types/node@26")
    run("node_modules/.bin/tsc --strict --types node --module nodenext main.ts")
    assert json.loads(run(f"node main.js {url} {ASTRONAUT}")) == ["person", 1, best.box.xmax]


@pytest.mark.parametrize("options", [{}, {"threshold": 0.01}])
def test_hugging_faces_inference_client(url, best, options):
    with InferenceClient(model=f"{url}/hf/object-detection", token="unused") as client:
        found = client.object_detection(JPEG, **options)
    assert (found[0].label, found[0].score) == ("person", best.score)
    assert (found[0].box.xmin, found[0].box.ymax) == (round(best.box.xmin), round(best.box.ymax))
    assert (found[-1].score < 0.5) == bool(options)


def test_deepstack_python(detector, best):
    with in_thread(detector, api_key="sesame") as client:
        address = client.base_url.host, client.base_url.port
        found = DeepstackObject(*address, api_key="sesame", min_confidence=0.01).detect(JPEG)
        with pytest.raises(DeepstackException, match="401"):
            DeepstackObject(*address).detect(JPEG)
        failure = client.post(
            "/v1/vision/detection", files={"image": b""}, data={"api_key": "sesame"}
        )
    corners = dict(
        zip(("x_min", "y_min", "x_max", "y_max"), map(round, best.box.corners), strict=True)
    )
    assert found[0] == {"label": "person", "confidence": best.score, **corners}
    assert found[-1]["confidence"] < 0.45
    assert failure.json() == {"success": False, "error": "the image is empty"}


def test_deepstack_python_reaches_a_named_model(stages):
    other = DummyStages()
    other.detector.name = "other"
    with in_thread([stages.detector, other.detector]) as client:
        address, calls = (client.base_url.host, client.base_url.port), other.calls
        assert DeepstackObject(*address, custom_model="other", min_confidence=0).detect(JPEG)
        assert other.calls == calls + 1
        with pytest.raises(DeepstackException, match="404"):
            DeepstackObject(*address, custom_model="nothing").detect(JPEG)
