"""The subcommands that need no server."""

import json
import shutil
import socket

import pytest
from PIL import Image

import frcnn
from frcnn.service.cli.main import app
from frcnn.weights.catalogue import CATALOGUE
from tests.support import CAT, COFFEE


def run(*arguments):
    app([*map(str, arguments)], exit_on_error=False)


def test_detect_goes_on_past_a_bad_file_and_overwrites_nothing(
    detector, tmp_path, capsys, monkeypatch
):
    shutil.copy(COFFEE, tmp_path)
    (tmp_path / "broken.jpg").write_bytes(b"junk")
    monkeypatch.setenv("FRCNN_SCORE_THRESHOLD", "0.2")
    with pytest.raises(frcnn.FrcnnError, match="1 of 3 images failed"):
        run("detect", tmp_path, CAT, "--draw", tmp_path, "--device=cpu")
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [line.pop("file") for line in lines] == [str(tmp_path / "coffee.jpg"), str(CAT)]
    assert lines[0] == detector.detect(COFFEE, score_threshold=0.2).model_dump()
    assert (tmp_path / "coffee.jpg").read_bytes() == COFFEE.read_bytes()
    with Image.open(tmp_path / "coffee-2.jpg") as drawing:
        assert drawing.size == (600, 400)


def test_convert_writes_a_file_that_needs_no_flags(checkpoint, tmp_path):
    out = tmp_path / "mine.safetensors"
    run("convert", "--model", checkpoint, "--out", out, "--labels", "a,b,c", "--short-side", 128)
    expected = frcnn.load(
        checkpoint, engine="torch", labels=["a", "b", "c"], short_side=128
    ).detect(CAT)
    assert expected.detections
    assert frcnn.load(out, engine="torch").detect(CAT) == expected
    with pytest.raises(frcnn.FrcnnError, match="exists"):
        run("convert", "--model", checkpoint, "--out", out)


@pytest.mark.usefixtures("empty_cache")
def test_models_lists_the_catalogue(capsys):
    run("models")
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert [(row[0], row[-1]) for row in rows] == [(name, "no") for name in CATALOGUE]


def test_openapi_needs_no_model_and_types_the_upload_as_binary(capsys, empty_cache):
    run("openapi")
    document = json.loads(capsys.readouterr().out)
    assert document["paths"]["/detect"]["post"]["operationId"] == "detect"
    assert (
        document["components"]["schemas"]["ImageUpload"]["properties"]["image"]["format"]
        == "binary"
    )
    assert not empty_cache.exists()


def test_a_port_in_use_is_named(monkeypatch):
    monkeypatch.setattr("frcnn.service.cli.serving.configure_logs", lambda _: None)
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(frcnn.FrcnnError, match="--port"),
    ):
        run("serve", "--port", taken.getsockname()[1])
