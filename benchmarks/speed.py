"""Whole HTTP requests: us against the alternatives, on the same weights, in one run."""

import tempfile
import warnings
from pathlib import Path
from statistics import median

import cyclopts
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

from benchmarks.harness import serving
from frcnn.model.calibration import calibrate
from frcnn.model.images import find_images
from frcnn.weights.catalogue import BUILT_IN, CATALOGUE
from frcnn.weights.loading import load_model
from frcnn.weights.modelfile import write_model
from tests.references.torchvision_models import build
from tests.support import encoded

Contenders = dict[str, list[object]]


def built_in() -> Contenders:
    ours = ["frcnn", "serve", "--device", "cpu"]
    return {"frcnn": ours, "frcnn, eager PyTorch": [*ours, "--engine", "torch"]}


def seeded(name: str, folder: Path, photos: list[Path]) -> Contenders:
    """A catalogue architecture with seeded weights, in every form that a contender needs."""
    builder, checkpoint, int8 = (
        CATALOGUE[name].builder,
        folder / "model.pth",
        folder / "int8.safetensors",
    )
    model = build(builder, num_classes=91)
    torch.save(model.state_dict(), checkpoint)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            ([to_tensor(Image.open(photos[0]).convert("RGB"))],),
            checkpoint.with_suffix(".onnx"),
            input_names=["image"],
            dynamic_axes={"image": [1, 2]},
            dynamo=False,
        )
    write_model(calibrate(load_model(checkpoint), photos[-4:]), int8)
    ours = ["frcnn", "serve", "--device", "cpu", "--model"]
    return {
        "frcnn, calibrated": [*ours, int8],
        "frcnn": [*ours, checkpoint],
        **{
            f"torchvision, {runtime}": ["benchmarks.peers", runtime, builder, checkpoint]
            for runtime in ("openvino", "onnxruntime", "eager")
        },
    }


def main(images: Path, model: str = BUILT_IN, requests: int = 48) -> None:
    """Print a table of median latencies with one client, and throughput with 16.

    Args:
        images: A folder of COCO-sized photographs.
        model: The built-in model, or one of the catalogue's 800-pixel torchvision architectures.
        requests: For each COCO-sized figure. The other sizes get a quarter as many.
    """
    photos = find_images(images)[:requests]
    inputs = {"COCO": [photo.read_bytes() for photo in photos]}
    for label, size in {"320×320": (320, 320), "12 MP": (4000, 3000)}.items():
        resized = (Image.open(photo).resize(size) for photo in photos[: requests // 4])
        inputs[label] = [encoded(image, "JPEG", quality=92) for image in resized]

    print(f"| {model} | {' ms | '.join(inputs)} ms | Images/s | Peak MB | Start s | Not dense |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        contenders = built_in() if model == BUILT_IN else seeded(model, Path(folder), photos)
        for name, command in contenders.items():
            with serving(*command):  # The first start fills any cache.
                pass
            with serving(*command) as server:
                rate = server.throughput(inputs["COCO"], 16, requests)
                answers = [[server.send("/detect", x) for x in batch] for batch in inputs.values()]
                assert {answer.status for batch in answers for answer in batch} == {200}
                cells = [f"{1000 * median(a.seconds for a in batch):.0f}" for batch in answers]
                cells += [
                    f"{rate:.2f}",
                    f"{server.megabytes('VmHWM'):.0f}",
                    f"{server.start_seconds:.1f}",
                ]
            dense = [
                (a.stages["trunk"] + a.stages["head"]) / a.seconds for a in answers[0] if a.stages
            ]
            print(
                f"| {name} | {' | '.join(cells)} | {f'{1 - median(dense):.0%}' if dense else ''} |",
                flush=True,
            )


if __name__ == "__main__":
    cyclopts.run(main)
