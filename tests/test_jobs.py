"""`frcnn detect` on images."""

import json
import shutil

import pytest
from PIL import Image

import frcnn
from frcnn.service.cli.main import app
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
