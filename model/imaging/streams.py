"""Telling videos and streams from images, and keeping up with a live one. None of it needs PyAV."""

import os
import re
import threading
from collections import deque
from collections.abc import Generator, Iterable
from pathlib import Path

VideoSource = str | os.PathLike[str]
"""A video file's path, or a URL."""

VIDEO_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in """264 265 3g2 3gp asf avi dav dv f4v flv h264 h265 hevc ivf lrv m2t m2ts m2v m4v
    mjpeg mjpg mkv mov mp4 mpeg mpg mts mxf ogv qt ts vob webm wmv y4m""".split()
)
URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
LOGIN = re.compile(r"(?<=:)(/+)(?:[^/:]*:.*|[^/]*)@")
"""`user:password@` or `token@`. People paste passwords unescaped, so it runs to the last @."""
SECRET_PARAMETER = re.compile(
    r"((?:pass|pw|token|key|secret|auth|sig|credential)[\w.-]*=|[?&]p=)[^&]*", re.IGNORECASE
)
"""Many cameras take the password in the query or the path instead."""


def is_url(source: VideoSource) -> bool:
    """Whether this is an address and not a path."""
    return isinstance(source, str) and bool(URL.match(source))


def is_video(source: VideoSource) -> bool:
    """Whether this is a URL, or a path with a video's suffix."""
    return is_url(source) or Path(source).suffix.lower() in VIDEO_SUFFIXES


def without_secrets(url: str) -> str:
    """A URL as outputs and logs may show it."""
    return SECRET_PARAMETER.sub(r"\1***", LOGIN.sub(r"\1", url))


def shown_name(source: VideoSource) -> str:
    """What outputs and logs call a path or a URL."""
    return without_secrets(str(source)) if is_url(source) else os.fspath(source)


def newest[Item](items: Iterable[Item]) -> Generator[Item, None, None]:
    """Read `items` on a thread as fast as they come, and give the latest each time one is wanted.

    The last item is always given. An error from `items` is raised after it.
    """
    latest: deque[Item] = deque(maxlen=1)
    errors: list[Exception] = []
    changed, over = threading.Condition(), threading.Event()

    def read() -> None:
        try:
            for item in items:
                if over.is_set():
                    break
                with changed:
                    latest.append(item)
                    changed.notify()
        except Exception as error:
            errors.append(error)
        finally:
            with changed:
                over.set()
                changed.notify()

    reader = threading.Thread(target=read, name="frcnn-stream", daemon=True)
    reader.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: latest or over.is_set())
                if not latest:
                    break
                item = latest.pop()
            yield item
    finally:
        over.set()
        reader.join()
    if errors:
        raise errors[0]
