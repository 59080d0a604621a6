"""The same app as a Ray Serve application. It needs the `ray` extra."""

import os
from typing import Any

from fastapi import FastAPI
from ray import serve

from frcnn.model.engines.choice import Runtime
from frcnn.model.spec import Frozen
from frcnn.service.http.app import create_app
from frcnn.service.process import prepare_process, prepare_to_serve
from frcnn.service.settings import Settings
from frcnn.weights.loading import load_detector
from frcnn.weights.overrides import Overrides

# This covers a cluster that this process starts. One started before has made its own choice.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")


class Arguments(Frozen):
    """The `args` of a Serve config: the flags of `frcnn serve`, in their groups."""

    model: str | None = None
    runtime: Runtime = Runtime()
    overrides: Overrides = Overrides()
    settings: Settings = Settings()


class Replica:
    """One copy of the service."""

    def __init__(self, arguments: Arguments):
        prepare_process()
        detector = load_detector(arguments.model, arguments.overrides, arguments.runtime)
        prepare_to_serve(detector.engine, arguments.settings)
        self._app = create_app(lambda: detector, arguments.settings)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._app

    def check_health(self) -> None:
        """Ray replaces a replica for which this raises."""
        if not self._app.state.service.scheduler.alive:
            raise RuntimeError("the engine has stopped working")


def build(arguments: dict[str, Any]) -> Any:
    """The application, for `import_path`."""
    return serve.deployment(serve.ingress()(Replica)).bind(Arguments.model_validate(arguments))
