"""`frcnn optimize`."""

import logging
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from frcnn.model.cache import passing_engines
from frcnn.model.data.dataset import Dataset
from frcnn.model.data.formats import read_dataset
from frcnn.model.data.splits import TUNING
from frcnn.model.errors import FrcnnError
from frcnn.model.imaging.folders import find_images
from frcnn.model.optimize.search import MIN_IMAGES, Search
from frcnn.service.cli.flags import NOTHING_STATED, OverrideFlags
from frcnn.service.cli.models import check_output
from frcnn.weights.loading import load_model
from frcnn.weights.modelfile import write_model

log = logging.getLogger(__name__)

ROW = "{:<48} {:>6} {:>15}  {}"


def optimize(
    *,
    model: str,
    out: Path,
    images: Path | None = None,
    data: Path | None = None,
    max_loss: Annotated[float, Parameter(validator=validators.Number(gte=0))] = 0.5,
    max_images: Annotated[int, Parameter(validator=validators.Number(gte=MIN_IMAGES))] = 100,
    overrides: OverrideFlags = NOTHING_STATED,
) -> None:
    """Try int8 and fewer channels, proposals and pixels, and write the fastest harmless model.

    Args:
        model: A name from `frcnn models`, or a checkpoint.
        out: The .safetensors file to write.
        images: A folder of images like those that it will serve. They need no labels.
        data: A labelled dataset, in place of --images. The loss is then measured, not predicted.
        max_loss: The points of mAP that the model may lose.
        max_images: The most images to fit and judge by. More tell smaller losses apart.
    """
    check_output(out)
    examples = _examples(images, data)
    with passing_engines():
        search = Search(load_model(model, overrides), examples, max_loss, max_images)
        original = search.best
        print(ROW.format("Tried", "Speed", "mAP lost" if data else "Predicted loss", ""))
        print(ROW.format(str(original.variant), "1.00×", "", "the original"), flush=True)
        for variant, speed, loss, objection in search.trials():
            figures = (f"{speed:.2f}×", str(loss)) if loss else ("", "")
            print(ROW.format(str(variant), *figures, objection or "kept"), flush=True)
    if search.best is original:
        raise FrcnnError("no step was both faster and harmless, so nothing was written")
    write_model(search.best_model(), out)
    log.info("Wrote %s: %s", out, search.best.variant)


def _examples(images: Path | None, data: Path | None) -> Dataset | list[Path]:
    if data and not images:
        return read_dataset(data, TUNING)
    if images and not data:
        return find_images(images)
    raise FrcnnError("give either --images, a folder, or --data, a labelled dataset")
