"""Compiled engines: verified, atomic, and rebuilt when damaged."""

import subprocess
import sys

import pytest

import frcnn
from tests.support import CAT

pytestmark = pytest.mark.usefixtures("empty_cache")


def test_the_compiled_engine_is_shared_reused_and_rebuilt(checkpoint, empty_cache, caplog):
    caplog.set_level("INFO", "frcnn")

    def start():
        caplog.clear()
        result = frcnn.load(checkpoint, device="cpu", precision="fp32", short_side=128).detect(CAT)
        return result, caplog.text.count("Compiling")

    flags = ["--model", checkpoint, "--device", "cpu", "--precision", "fp32"]
    racers = [
        subprocess.Popen([sys.executable, "-m", "frcnn", "detect", CAT, *flags]) for _ in "ab"
    ]
    assert [racer.wait() for racer in racers] == [0, 0]
    head, trunk = sorted((empty_cache / "engines").iterdir())
    expected, compiled = start()
    assert expected.detections
    assert compiled == 0

    head.write_bytes(head.read_bytes()[:5000])
    trunk.write_bytes(trunk.read_bytes()[:-4] + b"flip")
    assert start() == (expected, 2)
    assert start() == (expected, 0)


def test_a_cache_that_cannot_be_written_still_serves(checkpoint, empty_cache, caplog):
    empty_cache.write_text("A file where the folder should be stops even root.")
    assert (
        frcnn.load(checkpoint, device="cpu", precision="fp32", short_side=128)
        .detect(CAT)
        .detections
    )
    assert "not writable" in caplog.text
