"""int8 for any model: calibrate on some images, then compare with fp32 on the others."""

import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from frcnn.model.detector import Detector
from frcnn.model.engines.choice import build_engine
from frcnn.model.engines.hardware import describe
from frcnn.model.engines.runtime import Runtime
from frcnn.model.errors import DataError, ModelError, naming
from frcnn.model.imaging.decoding import read_picture
from frcnn.model.model import Model
from frcnn.model.optimize.agreement import PRESENT, count_agreement
from frcnn.model.optimize.calibration import calibrate
from frcnn.model.results import Detection, Options
from frcnn.model.stopwatch import Stopwatch

MIN_IMAGES, MAX_IMAGES = 8, 128
MIN_BOXES = 20


@dataclass(frozen=True)
class Report:
    """int8 against fp32, on images that calibration did not see."""

    images: int
    agreement: float
    fp32_seconds: float
    int8_seconds: float

    def __str__(self) -> str:
        return (
            f"On {self.images} held-out images, int8 and fp32 agree on {self.agreement:.1%} of "
            f"sure boxes. int8 is {self.fp32_seconds / self.int8_seconds:.1f}× as fast: "
            f"{1000 * self.int8_seconds:.0f} ms against {1000 * self.fp32_seconds:.0f} ms."
        )


def optimize(model: Model, images: Sequence[Path]) -> tuple[Model, Report]:
    """Half of a random sample of `images` calibrates the model, and the other half judges it."""
    if not describe().int8:
        raise ModelError("this CPU has no AVX2, so it cannot check an int8 model")
    if len(images) < MIN_IMAGES:
        raise DataError(f"at least {MIN_IMAGES} images are needed, and there are {len(images)}")
    sample = random.Random(0).sample(images, min(len(images), MAX_IMAGES))
    for path in sample:
        with naming(path):
            read_picture(path, model.spec.resize)
    seen, held_out = sample[::2], sample[1::2]
    model = calibrate(model, tqdm(seen, "Calibrating", unit="image"))
    exact, fp32_seconds = _run(model, Runtime(engine="openvino", precision="fp32"), held_out)
    fast, int8_seconds = _run(model, Runtime(engine="openvino", precision="int8"), held_out)
    counts = [count_agreement(left, right) for left, right in zip(exact, fast, strict=True)]
    matched = sum(count for count, _ in counts)
    total = sum(count for _, count in counts)
    if total < MIN_BOXES:
        raise DataError("the model finds too little in these images to judge int8 by")
    return model, Report(len(held_out), matched / total, fp32_seconds, int8_seconds)


def _run(
    model: Model, runtime: Runtime, images: Sequence[Path]
) -> tuple[list[list[Detection]], float]:
    """The detections in each image, and the median time that one took."""
    detector, found, seconds = Detector(model, build_engine(model, runtime)), [], []
    options = Options(score_threshold=PRESENT, max_detections=1000)
    for image in tqdm(images, f"Running {runtime.precision}", unit="image"):
        found.append(detector.run(image, options, timed := Stopwatch()).detections)
        seconds.append(sum(timed.seconds.values()))
    return found, statistics.median(seconds)
