"""Subcommands of the HTTP service."""

import json
from functools import partial
from typing import Annotated

from cyclopts import Parameter

from frcnn.service.cli.flags import (
    AUTOMATIC,
    NOTHING_STATED,
    ModelFlag,
    OverrideFlags,
    RuntimeFlags,
)
from frcnn.service.http import server
from frcnn.service.http.app import create_app
from frcnn.service.logs import LogFormat, configure_logs
from frcnn.service.settings import Settings
from frcnn.weights.loading import load_detector

USUAL_SETTINGS = Settings()


def serve(
    *,
    model: ModelFlag = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    drain_seconds: float = 0,
    log_format: LogFormat = "auto",
    runtime: RuntimeFlags = AUTOMATIC,
    overrides: OverrideFlags = NOTHING_STATED,
    settings: Annotated[Settings, Parameter(name="*", group="Limits and access")] = USUAL_SETTINGS,
) -> None:
    """Run the HTTP service.

    Args:
        host: The address to listen on. 0.0.0.0 opens the service to the network.
        port: The port to listen on.
        drain_seconds: How long to keep taking work after SIGTERM, while /readyz fails.
        log_format: auto is text on a terminal and JSON elsewhere.
    """
    configure_logs(log_format)
    load = partial(load_detector, model, overrides, runtime)
    server.serve(load, settings, host, port, drain_seconds)


def openapi() -> None:
    """Print the OpenAPI document. No model is loaded."""
    app = create_app(partial(load_detector, None, NOTHING_STATED, AUTOMATIC), USUAL_SETTINGS)
    print(json.dumps(app.openapi(), indent=2))
