"""Check the GPU engine against torchvision, then time both: ResNet-50 FPN at 800×1088."""

import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import median

import cyclopts
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

import frcnn
from benchmarks.harness import serving
from benchmarks.wrapped import wrapped
from frcnn.model.optimize.agreement import count_agreement
from frcnn.service.process import prepare_process
from tests.references.torchvision_models import predict, seeded
from tests.support import COFFEE, assert_same_detections, encoded, rows_of


def main(device: str = "cuda", requests: int = 2000) -> None:
    """Exit with 1 if the fast engine is not in use, or its answers differ."""
    prepare_process()
    reference = seeded(wrapped("resnet50-fpn"))
    with tempfile.TemporaryDirectory() as folder:
        photo, checkpoint = Path(folder, "photo.png"), Path(folder, "model.pth")
        (image := Image.open(COFFEE).resize((640, 480))).save(photo)
        torch.save(reference.state_dict(), checkpoint)
        fast = frcnn.load(checkpoint, device=device)
        exact = frcnn.load(checkpoint, device=device, precision="fp32")
        expected = exact.detect(photo, score_threshold=0.05)
        assert_same_detections(rows_of(expected), predict(reference, photo))
        for _ in range(3):  # Launched, recorded, replayed.
            found = fast.detect(photo, score_threshold=0.05, max_detections=1000)
        both = exact.detect(photo, score_threshold=0.05, max_detections=1000), found
        matched, total = count_agreement(*(result.detections for result in both))
        print(f"fp32 agrees with torchvision; {fast.engine.precision} on {matched}/{total} boxes")

        def milliseconds(run: Callable[[], object]) -> float:
            return 1000 * median(timeit.repeat(run, number=1, repeat=max(2, requests // 20)))

        torch.backends.cudnn.allow_tf32 = True  # torchvision's users have it by default.
        reference.to(device)
        theirs = milliseconds(lambda: reference([to_tensor(image).to(device)])[0]["boxes"].cpu())
        ours = milliseconds(lambda: fast.detect(image))
        print(f"{fast.engine.name} {ours:.1f} ms, torchvision {theirs:.1f}: {theirs / ours:.1f}×")
        with serving("frcnn", "serve", "--device", device, "--model", checkpoint) as server:
            for _ in range(2):  # The first round records a graph for each batch size.
                rate = server.throughput([encoded(image, "JPEG")], 32, requests)
        print(f"{rate:.1f} images/s through HTTP")
    sys.exit(not fast.engine.fused or matched < 0.9 * total)


if __name__ == "__main__":
    cyclopts.run(main)
