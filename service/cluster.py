"""The same app as a Ray Serve application. It needs the `ray` extra."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from ray import serve

from frcnn.model.engines.runtime import Runtime
from frcnn.model.spec import Frozen
from frcnn.service.http.app import create_app
from frcnn.service.http.service import Service
from frcnn.service.models import ModelSet
from frcnn.service.process import prepare_process, prepare_to_serve
from frcnn.service.settings import Settings
from frcnn.service.sources import Sources
from frcnn.weights.loading import load_detector
from frcnn.weights.overrides import Overrides

# This covers a cluster that this process starts. One started before has made its own choice.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")


class Arguments(Frozen):
    """The `args` of a Serve config: the flags of `frcnn serve`, in their groups."""

    model: str | None = None
    models: Path | None = None
    runtime: Runtime = Runtime()
    overrides: Overrides = Overrides()
    settings: Settings = Settings()


class Replica:
    """One copy of the service."""

    def __init__(self, arguments: Arguments):
        prepare_process()
        load = partial(load_detector, overrides=arguments.overrides, runtime=arguments.runtime)
        models = ModelSet(Sources(load, arguments.model, arguments.models))
        prepare_to_serve(models.engine, arguments.settings)
        self._service = Service(models, arguments.settings)
        self._app = create_app(self._service)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._app

    def check_health(self) -> None:
        """Ray replaces a replica for which this raises."""
        if not self._service.alive:
            raise RuntimeError("the engine has stopped working")


def build(arguments: dict[str, Any]) -> Any:
    """The application, for `import_path`."""
    return serve.deployment(serve.ingress()(Replica)).bind(Arguments.model_validate(arguments))
