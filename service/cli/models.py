"""Subcommands that fetch and write model files."""

import logging
from pathlib import Path
from tempfile import TemporaryFile

from rich.console import Console
from rich.table import Table

from frcnn.model.errors import FrcnnError
from frcnn.service.cli.flags import NOTHING_STATED, OverrideFlags
from frcnn.weights.catalogue import CATALOGUE
from frcnn.weights.loading import load_model
from frcnn.weights.modelfile import write_model

log = logging.getLogger(__name__)


def models(*, fetch: tuple[str, ...] = ()) -> None:
    """List the catalogue.

    Args:
        fetch: Download this model now, so that it starts with no network. Repeatable.
    """
    for name in fetch:
        load_model(name)
    table = Table("Name", "COCO mAP", "Size", "Licence", "Cached", box=None)
    for name, entry in CATALOGUE.items():
        cached = "yes" if entry.download.path.is_file() else "no"
        table.add_row(name, entry.accuracy, f"{entry.megabytes} MB", entry.licence, cached)
    Console().print(table)


def convert(*, model: str, out: Path, overrides: OverrideFlags = NOTHING_STATED) -> None:
    """Write a checkpoint as one self-describing file, which needs no flags and no download.

    Args:
        model: A name from `frcnn models`, or a checkpoint.
        out: The .safetensors file to write.
    """
    check_output(out)
    write_model(load_model(model, overrides), out)
    log.info("Wrote %s", out)


def check_output(out: Path) -> None:
    """Refuse, before any long work, a path that would lose a file or cannot be written."""
    if out.exists():
        raise FrcnnError(f"{out} exists; remove it or choose another place")
    out.parent.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=out.parent).close()
