"""torchvision's Faster R-CNN as others serve it: in FastAPI, eager or exported, and in LitServe.

Each imports only what it needs, so that its memory and start-up are its own.
"""

import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, Literal

import cyclopts
import numpy as np
import uvicorn
from fastapi import FastAPI, UploadFile
from PIL import Image

Predict = Callable[[np.ndarray], Sequence[np.ndarray]]
"""(3, P, Q) pixels from 0 to 1, to boxes, labels and scores."""


def eager(name: str, checkpoint: Path, device: str = "cpu", autocast: bool = False) -> Predict:
    """A model named `pickled` was saved whole, by our own benchmark."""
    import torch

    from benchmarks.wrapped import wrapped

    if name == "pickled":
        model = torch.load(checkpoint, weights_only=False)
    else:
        model = wrapped(name)
        model.load_state_dict(torch.load(checkpoint))
    model.to(device)

    @torch.inference_mode()
    def predict(pixels: np.ndarray) -> list[torch.Tensor]:
        with torch.autocast(torch.device(device).type, enabled=autocast):
            (found,) = model([torch.from_numpy(pixels).to(device)])
        return [found["boxes"].float().cpu(), found["labels"].cpu(), found["scores"].float().cpu()]

    return predict


def onnx_runtime(exported: Path) -> Predict:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(exported)
    return lambda pixels: session.run(None, {"image": pixels})


def openvino(exported: Path) -> Predict:
    sys.modules["openvino_telemetry"] = None
    import openvino as ov

    compiled = ov.Core().compile_model(exported, "CPU", {"CACHE_DIR": str(exported.parent)})
    request, lock = compiled.create_infer_request(), threading.Lock()

    def predict(pixels: np.ndarray) -> Sequence[np.ndarray]:
        with lock:
            return request.infer([pixels]).to_tuple()

    return predict


def warm(predict: Predict) -> Predict:
    predict(np.random.default_rng(0).random((3, 480, 640), np.float32))
    return predict


def answer(predict: Predict, file: IO[bytes]) -> dict[str, Any]:
    image = np.asarray(Image.open(file).convert("RGB"))
    found = predict(image.transpose(2, 0, 1).astype(np.float32, order="C") / 255)
    rows = zip(*(column.tolist() for column in found), strict=True)
    return {"detections": [{"box": box, "slot": slot, "score": s} for box, slot, s in rows]}


def main(
    runtime: Literal["eager", "litserve", "onnxruntime", "openvino"],
    name: str,
    checkpoint: Path,
    *,
    port: int,
    device: str = "cpu",
    autocast: bool = False,
) -> None:
    if runtime == "litserve":
        from benchmarks.peer_litserve import serve

        return serve(name, checkpoint, port)
    if runtime == "eager":
        predict = warm(eager(name, checkpoint, device, autocast))
    else:
        load = onnx_runtime if runtime == "onnxruntime" else openvino
        predict = warm(load(checkpoint.with_suffix(".onnx")))
    app, limit = FastAPI(), threading.Semaphore(2)

    @app.post("/detect")
    def detect(image: UploadFile) -> dict[str, Any]:
        with limit:
            return answer(predict, image.file)

    app.get("/readyz")(lambda: "ok")
    return uvicorn.run(app, port=port, log_level="warning")


if __name__ == "__main__":
    cyclopts.run(main)
