"""torchvision's Faster R-CNN in a plain FastAPI app: eager, or exported to ONNX."""

import io
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import cyclopts
import numpy as np
import uvicorn
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from PIL import Image

Predict = Callable[[np.ndarray], Sequence[np.ndarray]]
"""(3, P, Q) pixels from 0 to 1, to boxes, labels and scores."""


def eager(builder: str, checkpoint: Path) -> Predict:
    import torch
    from torchvision.models import detection

    model = getattr(detection, builder)(weights=None, weights_backbone=None, num_classes=91).eval()
    model.load_state_dict(torch.load(checkpoint))

    @torch.inference_mode()
    def predict(pixels: np.ndarray) -> list[np.ndarray]:
        return [tensor.numpy() for tensor in model([torch.from_numpy(pixels)])[0].values()]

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


def main(
    runtime: Literal["eager", "onnxruntime", "openvino"],
    builder: str,
    checkpoint: Path,
    *,
    port: int,
) -> None:
    if runtime == "eager":
        predict = eager(builder, checkpoint)
    else:
        predict = (onnx_runtime if runtime == "onnxruntime" else openvino)(
            checkpoint.with_suffix(".onnx")
        )
    app, limit = FastAPI(), threading.Semaphore(2)

    def answer(data: bytes) -> list[dict[str, Any]]:
        with limit:
            image = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
            found = predict(image.transpose(2, 0, 1).astype(np.float32, order="C") / 255)
        rows = zip(*(column.tolist() for column in found), strict=True)
        return [{"box": box, "label": label, "score": s} for box, label, s in rows if s > 0.5]

    @app.post("/detect")
    async def detect(request: Request) -> list[dict[str, Any]]:
        return await run_in_threadpool(answer, await request.body())

    predict(np.random.default_rng(0).random((3, 480, 640), np.float32))
    uvicorn.run(app, port=port, log_level="warning")


if __name__ == "__main__":
    cyclopts.run(main)
