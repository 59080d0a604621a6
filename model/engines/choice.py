"""Which device, engine and precision a model gets on this machine."""

import logging

import torch

from frcnn.model.engines import cuda, openvino, pytorch
from frcnn.model.engines.base import Engine, EngineKind
from frcnn.model.engines.checks import MAX_DRIFT, FailedCheckError, drift
from frcnn.model.engines.cuda.support import find_device
from frcnn.model.engines.hardware import Hardware, describe
from frcnn.model.engines.runtime import Runtime
from frcnn.model.errors import ModelError
from frcnn.model.model import Model
from frcnn.model.ops.devices import CPU

log = logging.getLogger(__name__)

KINDS = (cuda.KIND, openvino.KIND, pytorch.KIND)
"""`auto` takes the first of these that runs on the hardware."""


def device_for(runtime: Runtime) -> torch.device:
    """Find the device that a user's wishes mean on this machine."""
    if runtime.device == "auto" and runtime.engine == openvino.KIND.name:
        return CPU
    return find_device(runtime.device)


def build_engine(model: Model, runtime: Runtime) -> Engine:
    """Build what was asked for, or raise a `ModelError`. Only `auto` ever falls back."""
    hardware = describe(device_for(runtime))
    named = [kind for kind in KINDS if runtime.engine in ("auto", kind.name)]
    able = [kind for kind in named if kind.precisions(hardware, bool(model.ranges))]
    if not able:
        raise ModelError(f"the {runtime.engine} engine cannot run on {hardware.device} here")
    best, *others = able
    try:
        return _build(best, model, hardware, runtime)
    except FailedCheckError as error:
        if not others:
            raise
        log.warning("Using the %s engine, as %s", others[0].name, error)
    return _build(others[0], model, hardware, runtime)


def _build(kind: EngineKind, model: Model, hardware: Hardware, runtime: Runtime) -> Engine:
    offered = kind.precisions(hardware, bool(model.ranges))
    if runtime.precision != "auto":
        if runtime.precision not in offered:
            raise ModelError(
                f"{model.name} cannot run in {runtime.precision} here; try {' or '.join(offered)}. "
                "int8 needs OpenVINO, a CPU with AVX2, and a model from `frcnn optimize` or `train`"
            )
        return kind.build(model, hardware, runtime.precision, runtime)

    if hardware.int8 and not model.ranges:
        log.info(
            "%s has not been optimised. `frcnn optimize` tries int8, fewer channels and fewer "
            "proposals, and keeps whatever makes it faster at the same accuracy",
            model.name,
        )
    engine = kind.build(model, hardware, offered[0], runtime)
    if engine.precision not in ("bf16", "fp16"):
        return engine
    error = drift(engine, model)
    if error < MAX_DRIFT:
        return engine
    log.warning("%s is %.0f%% off fp32 for this model: using fp32", engine.precision, 100 * error)
    del engine  # Its memory is freed before the next one is built.
    return kind.build(model, hardware, "fp32", runtime)
