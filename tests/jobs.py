"""What the tests of `frcnn detect` share."""

import json
import logging
from contextlib import contextmanager
from pathlib import Path

import pytest
from PIL import Image

from frcnn.service.cli.main import app
from frcnn.service.jobs.coco import CocoFile
from frcnn.service.jobs.outputs import LinesFile

COLOURS = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]


def detect(*arguments):
    app(["detect", *map(str, arguments)], exit_on_error=False)


def on_dummy_stages(stages, tmp_path, monkeypatch, caplog):
    """For a fixture: the command runs in an empty folder, and loads dummy stages."""
    monkeypatch.setattr("frcnn.service.cli.detect.load_detector", lambda *_: stages.detector)
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "frcnn")


def patch(index):
    """A bright patch on black, whose colour and place depend on `index`."""
    image, left = Image.new("RGB", (96, 64)), 16 * (index % 4)
    image.paste(COLOURS[index % 3], (left, 16, left + 32, 48))
    return image


class KilledError(BaseException):
    """No handler of the product's may take it."""


@contextmanager
def stopped_after(records):
    """Stop a job as a kill would: between an image's pictures and its record, with no closing."""
    allowed = iter(range(records))

    def limited(add):
        def add_or_stop(output, record):
            if next(allowed, None) is None:
                raise KilledError
            add(output, record)

        return add_or_stop

    with pytest.MonkeyPatch.context() as patches, pytest.raises(KilledError):  # noqa: PT012
        for kind in (LinesFile, CocoFile):
            patches.setattr(kind, "add", limited(kind.add))
        patches.setattr(LinesFile, "close", lambda output: output._file.close())
        patches.setattr(CocoFile, "close", lambda _: None)
        yield


def counts(caplog):
    """The last line of counts that a job logged."""
    return [message for message in caplog.messages if message.endswith("skipped")][-1]


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def files_under(folder):
    """The bytes of each file, by its relative name. Journals are left out."""
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
