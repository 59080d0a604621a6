"""The image and video files that a job makes. A job overwrites no file but its own."""

import io
from itertools import count
from pathlib import Path

from PIL import Image

from frcnn.service.jobs.inputs import absolute
from frcnn.service.jobs.journal import Journal

JPEG_QUALITY = 90
MAX_STEM_BYTES = 230
"""File systems allow 255 for a name, which must also hold a number and a suffix."""


def jpeg_of(image: Image.Image) -> bytes:
    """An image as a JPEG file."""
    file = io.BytesIO()
    image.save(file, "JPEG", quality=JPEG_QUALITY)
    return file.getvalue()


def reserve(journal: Journal, topic: str, key: str, wanted: Path) -> Path:
    """A path for a new file: `wanted` or, if that is taken, `wanted` with a number.

    The journal learns of it before the file exists, so a resumed job writes the same file again.
    """
    if not (reserved := journal.recall(topic, key)):
        stem = wanted.stem.encode(errors="replace")[:MAX_STEM_BYTES].decode(errors="ignore")
        for copy in count(1):
            path = wanted.with_stem(stem if copy == 1 else f"{stem}-{copy}")
            if not (path.exists() or path.is_symlink() or is_own(journal, path)):
                break
        reserved = absolute(path)
        journal.note("own file", reserved, True)
        journal.note(topic, key, reserved)
    Path(reserved).parent.mkdir(parents=True, exist_ok=True)
    return Path(reserved)


def is_own(journal: Journal, path: str | Path) -> bool:
    """Whether this job made a file, in this run or an earlier one."""
    return bool(journal.recall("own file", absolute(path)))
