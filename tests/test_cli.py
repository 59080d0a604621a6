"""The subcommands that need no server."""

import json
import socket

import pytest
import torch

import frcnn
from frcnn.service.cli.main import app
from frcnn.weights.catalogue import CATALOGUE
from frcnn.weights.loading import load_model
from frcnn.weights.overrides import Overrides


def run(*arguments):
    app([*map(str, arguments)], exit_on_error=False)


def test_convert_writes_a_file_that_needs_no_flags(checkpoint, tmp_path):
    out = tmp_path / "mine.safetensors"
    run("convert", "--model", checkpoint, "--out", out, "--labels", "a,b,c", "--short-side", 128)
    expected = load_model(checkpoint, Overrides(labels=["a", "b", "c"], short_side=128))
    assert load_model(out).spec == expected.spec
    torch.testing.assert_close(load_model(out).tensors, expected.tensors, atol=0, rtol=0)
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


def test_flags_come_from_the_environment_too(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("FRCNN_MODEL", str(checkpoint))
    monkeypatch.setenv("FRCNN_LABELS", "red cell,white cell,platelet")
    run("convert", "--out", out := tmp_path / "mine.safetensors")
    assert load_model(out).spec.classes[1].name == "white cell"
