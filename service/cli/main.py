"""The entry point."""

import gc
import logging
import sys
from importlib import import_module

from cyclopts import App, Parameter, config
from pydantic import ValidationError

from frcnn import __version__
from frcnn.model.errors import FrcnnError, explain
from frcnn.service.logs import configure_logs

app = App(
    "frcnn",
    help="Serve Faster R-CNN. Every flag is also a variable: --port is FRCNN_PORT.",
    version=__version__,
    config=config.Env("FRCNN_", command=False, show=False),
    default_parameter=Parameter(negative=()),
    result_action="return_none",
)
COMMANDS = {
    "serve": ("serving:serve", "Run the HTTP service."),
    "detect": ("detect:detect", "Find the objects in images, folders or videos, with no server."),
    "openapi": ("serving:openapi", "Print the OpenAPI document."),
    "models": ("models:models", "List the models that can be asked for by name."),
    "convert": ("models:convert", "Write a checkpoint as one file that needs no flags."),
    "optimize": ("optimize:optimize", "Write the fastest version of a model that is as accurate."),
    "train": ("training:train", "Train a model on your classes, or carry on a stopped run."),
    "eval": ("training:eval_", "Score a model on labelled data, and suggest a threshold."),
}
"""Each is imported only when it is run, so its summary has to stand here."""
for name, (target, summary) in COMMANDS.items():
    app.command(f"frcnn.service.cli.{target}", name=name, help=summary)


def main() -> None:
    """Run a subcommand. An error that the user can put right is one line, with no traceback."""
    configure_logs("text")
    if sys.argv[1:] and sys.argv[1] in COMMANDS:
        _prepare(sys.argv[1])
    try:
        app()
    except (FrcnnError, OSError) as error:
        sys.exit(f"error: {error}")
    except ValidationError as error:
        sys.exit(f"error: {explain(error)}")


def _prepare(command: str) -> None:
    """Import a command's code, and torch with it.

    That makes a great many objects, which all live to the end. Keeping the garbage collector off
    them saves about a second, and shortens each of its later pauses.

    Meanwhile Triton is hidden, as torch would import it for a compiler that we never call. At exit,
    it would report each of its objects that the collector was kept off as a leak.
    """
    gc.disable()
    target, _ = COMMANDS[command]
    sys.modules["triton"] = None  # type: ignore[assignment]
    logging.getLogger("torch.utils.flop_counter").disabled = True  # It would remark on that.
    import_module(f"frcnn.service.cli.{target.partition(':')[0]}")
    from frcnn.service.process import prepare_process

    del sys.modules["triton"]
    prepare_process()
    gc.freeze()
    gc.enable()
