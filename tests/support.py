"""Paths and comparisons that the tests share."""

import io
from pathlib import Path

import torch
from torchvision.ops import box_iou

ROOT = Path(__file__).parents[1]
PHOTOS = ASTRONAUT, CAT, COFFEE = sorted((ROOT / "examples").glob("*.jpg"))
FORMATS = ROOT / "tests/references/formats"


def encoded(image, form="PNG", **options):
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def rows_of(result):
    """A `Result` as rows of (class id, score, xmin, ymin, xmax, ymax)."""
    return [[d.class_id, d.score, *d.box.corners] for d in result.detections]


def assert_same_detections(ours, theirs, threshold=0.05, at_least=24):
    """Same labels, boxes within half a pixel, scores within 1e-3; ties at the cut-off aside."""
    ours, theirs = torch.tensor(ours), torch.tensor(theirs)
    cut_off = max([threshold, *(rows[:, 1].min() for rows in (ours, theirs) if len(rows) >= 100)])
    for left, right in ((ours, theirs), (theirs, ours)):
        clear = left[left[:, 1] > cut_off + 1e-3]
        assert len(clear) >= at_least, f"only {len(clear)} boxes to compare"
        close = (clear[:, None] - right).abs() <= torch.tensor([0, 1e-3, 0.5, 0.5, 0.5, 0.5])
        unmatched = clear[~close.all(2).any(1)]
        assert not len(unmatched), (
            f"{len(unmatched)} of {len(clear)} differ: {unmatched[:3].tolist()}"
        )


def assert_same_objects(result, expected, scale=1, min_iou=0.85):
    """Each sure detection of either result has a like one in the other, after scaling."""
    ours, theirs = torch.tensor(rows_of(result)), torch.tensor(rows_of(expected))
    ours[:, 2:] /= scale
    for left, right in ((ours, theirs), (theirs, ours)):
        sure = left[left[:, 1] > 0.7]
        same_class = sure[:, :1] == right[:, 0]
        assert ((box_iou(sure[:, 2:], right[:, 2:]) * same_class).amax(1) > min_iou).all()
    assert theirs[0, 1] > 0.7
