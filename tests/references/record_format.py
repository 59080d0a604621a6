"""Makes the example of a format version, and records the boxes that its release gives for it.

    python -m tests.references.record_format FILE

Run it with that release of `frcnn`, on a `resnet50-lite` that the release wrote. The header stays
byte for byte. Each large tensor repeats a sample of its own values, so that the file packs small.
"""

import json
import lzma
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import frcnn
from tests.support import FORMATS, PHOTOS, rows_of

SETTINGS = {"device": "cpu", "engine": "torch", "short_side": 320}
OPTIONS = {"score_threshold": 0.05, "max_detections": 20}
PERIOD = 1009
"""A prime, so that the rows of a matrix differ."""


def main(source):
    content = bytearray(source.read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    version = json.loads(header.pop("__metadata__")["frcnn"])["format_version"]
    rng = np.random.default_rng(0)
    for _, entry in sorted(header.items()):
        dtype = {"F16": np.float16, "F32": np.float32}[entry["dtype"]]
        count, offset = int(np.prod(entry["shape"])), start + entry["data_offsets"][0]
        values = np.frombuffer(content, dtype, count, offset)
        if count > PERIOD:
            values[:] = np.resize(rng.choice(values, PERIOD), count)

    with TemporaryDirectory() as folder:
        (path := Path(folder) / "example.safetensors").write_bytes(content)
        detector = frcnn.load(path, **SETTINGS)
        found = {photo.name: rows_of(detector.detect(photo, **OPTIONS)) for photo in PHOTOS}
    answers = {name: np.round(rows, 5).tolist() for name, rows in found.items()}
    (FORMATS / f"version-{version}.json").write_text(json.dumps(answers) + "\n")
    (FORMATS / f"version-{version}.safetensors.xz").write_bytes(lzma.compress(content))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
