"""The entry point."""

import sys
from importlib.metadata import version

from cyclopts import App, Parameter, config
from pydantic import ValidationError

from frcnn.model.errors import FrcnnError, explain
from frcnn.service.logs import configure_logs
from frcnn.service.process import prepare_process

app = App(
    "frcnn",
    help="Serve Faster R-CNN. Every flag is also a variable: --port is FRCNN_PORT.",
    version=lambda: version("frcnn-serve"),
    config=config.Env("FRCNN_", command=False, show=False),
    default_parameter=Parameter(negative=()),
    result_action="return_none",
)
# By name, so that a subcommand imports only what it needs.
for name, target in {
    "serve": "serving:serve",
    "detect": "detect:detect",
    "openapi": "serving:openapi",
    "models": "models:models",
    "convert": "models:convert",
    "optimize": "models:optimize",
    "train": "training:train",
    "eval": "training:eval_",
}.items():
    app.command(f"frcnn.service.cli.{target}", name=name)


def main() -> None:
    """Run a subcommand. An error that the user can put right is one line, with no traceback."""
    configure_logs("text")
    prepare_process()
    try:
        app()
    except (FrcnnError, OSError) as error:
        sys.exit(f"error: {error}")
    except ValidationError as error:
        sys.exit(f"error: {explain(error)}")
