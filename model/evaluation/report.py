"""Pictures of an evaluation: precision-recall curves, and the photographs that went worst."""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from frcnn.model.data.dataset import Dataset
from frcnn.model.evaluation.scores import Scores
from frcnn.model.evaluation.threshold import Mistake

WORST = 9


def draw_curves(scores: Scores, path: Path) -> None:
    """One small chart for each class, at IoU 0.5 and 0.75."""
    columns = math.ceil(len(scores.curves) ** 0.5 * 1.1)
    rows = math.ceil(len(scores.curves) / columns)
    figure = Figure((2.4 * columns + 1, 2.2 * rows + 0.8), layout="constrained")
    for place, (name, curves) in enumerate(scores.curves.items(), 1):
        axes = figure.add_subplot(rows, columns, place, xlim=(0, 1), ylim=(0, 1.02))
        lines = axes.plot(np.linspace(0, 1, len(curves)), curves)
        axes.set_title(f"{name}: AP {scores.per_class[name]:.1f}", size=10, parse_math=False)
    figure.legend(lines, ["IoU 0.5", "IoU 0.75"], loc="outside upper center", ncols=2)
    figure.supxlabel("Recall")
    figure.supylabel("Precision")
    figure.savefig(path)


def draw_misses(scores: Scores, dataset: Dataset, path: Path) -> None:
    """The photographs with the most mistakes at the suggested threshold."""
    by_image: dict[int, list[Mistake]] = {}
    for mistake in scores.mistakes:
        by_image.setdefault(mistake.image, []).append(mistake)
    figure = Figure((18, 14), layout="constrained")
    figure.suptitle(f"Missed objects in red, false alarms in yellow, above {scores.threshold:.2f}")
    for place, image in enumerate(sorted(by_image, key=lambda i: -len(by_image[i]))[:WORST], 1):
        axes, sample = figure.add_subplot(3, 3, place), dataset.samples[image]
        photo = sample.load()
        extent = (0, photo.width, photo.height, 0)
        photo.thumbnail((800, 800))
        axes.imshow(photo, extent=extent)
        axes.set_axis_off()
        axes.set_title(sample.path.name, parse_math=False)
        for _, name, (x, y, width, height), missed in by_image[image]:
            colour = "red" if missed else "yellow"
            axes.add_patch(Rectangle((x, y), width, height, fill=False, color=colour, lw=1.5))
            axes.text(x, y, name, size=8, color=colour, va="bottom", parse_math=False)
    figure.savefig(path)
