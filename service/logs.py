"""Where log records go: plain lines for a person, JSON lines for a collector."""

import logging
import sys
from typing import Literal

from pythonjsonlogger.json import JsonFormatter

LogFormat = Literal["auto", "text", "json"]


def configure_logs(form: LogFormat) -> None:
    """Write to standard error. `auto` is text on a terminal and JSON elsewhere."""
    handler = logging.StreamHandler()
    if form == "json" or (form == "auto" and not sys.stderr.isatty()):
        names = {"levelname": "level", "name": "logger"}
        handler.setFormatter(
            JsonFormatter(["levelname", "name", "message"], rename_fields=names, timestamp=True)
        )
    logging.basicConfig(level=logging.WARNING, format="%(message)s", handlers=[handler], force=True)
    logging.getLogger("frcnn").setLevel(logging.INFO)
    # Pillow and the multipart parser remark on odd input, which the client is told of anyway.
    for name in ("PIL", "python_multipart"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    logging.captureWarnings(True)
