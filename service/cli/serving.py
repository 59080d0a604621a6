"""Subcommands of the HTTP service."""

import json
from functools import partial
from pathlib import Path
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
from frcnn.service.sources import Sources
from frcnn.weights.loading import load_detector

USUAL_SETTINGS = Settings()


def serve(
    *,
    model: ModelFlag = None,
    models: Path | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    drain_seconds: float = 0,
    shutdown_seconds: float = 60,
    log_format: LogFormat = "auto",
    runtime: RuntimeFlags = AUTOMATIC,
    overrides: OverrideFlags = NOTHING_STATED,
    settings: Annotated[Settings, Parameter(name="*", group="Limits and access")] = USUAL_SETTINGS,
) -> None:
    """Run the HTTP service. SIGHUP reads the model or the folder again.

    Args:
        models: A folder. Each model file in it is served under its stem, and --model then
            names the default.
        host: The address to listen on. 0.0.0.0 opens the service to the network.
        port: The port to listen on.
        drain_seconds: How long to keep taking work after SIGTERM, while /readyz fails.
        shutdown_seconds: How long accepted work then has to finish.
        log_format: auto is text on a terminal and JSON elsewhere.
    """
    configure_logs(log_format)
    sources = Sources(partial(load_detector, overrides=overrides, runtime=runtime), model, models)
    server.serve(sources, settings, host, port, server.Shutdown(drain_seconds, shutdown_seconds))


def openapi() -> None:
    """Print the OpenAPI document. No model is loaded."""
    print(json.dumps(create_app(None).openapi(), indent=2))
