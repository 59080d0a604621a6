"""Model-labelled truth, for images that have no labels.

Most of what differs between two versions of a model is NMS choosing another near tie, and unsure
boxes that come and go. So the labels are the model's answers for a harmlessly changed copy of each
image. The original model misses those by its own noise, and only what a changed model misses
beyond that counts as harm.
"""

from pathlib import Path

from PIL import ImageOps

from frcnn.model.data.dataset import Annotation, Sample
from frcnn.model.detector import Detector

MARGIN_SHARE = 0.023
"""A margin of this share of the short side moves each object off its cells, and rescales it."""
SURE = 0.4


def own_labels(detector: Detector, path: Path) -> Sample:
    """Label an image with what the detector finds once a grey margin lies above and to the left."""
    image = Sample.of(path, []).load()
    margin = max(1, round(MARGIN_SHARE * min(image.size)))
    moved = ImageOps.expand(image, (margin, margin, 0, 0), "grey")
    slots = {category.id: slot for slot, category in enumerate(detector.spec.categories)}
    annotations = []
    for found in detector.detect(moved, score_threshold=SURE).detections:
        xmin, ymin, xmax, ymax = (max(0, edge - margin) for edge in found.box.corners)
        annotations.append(Annotation((xmin, ymin, xmax, ymax), slots[found.class_id]))
    return Sample.of(path, annotations)
