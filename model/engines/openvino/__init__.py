"""OpenVINO: the engine for CPUs. The library is imported only once this engine is chosen."""

from importlib.util import find_spec

from frcnn.model.engines.base import Engine, EngineKind
from frcnn.model.engines.hardware import Hardware
from frcnn.model.engines.runtime import Precision, Runtime
from frcnn.model.model import Model


def precisions(hardware: Hardware, calibrated: bool) -> list[Precision]:
    """List those that run on this hardware, the fastest first."""
    if hardware.is_gpu or find_spec("openvino") is None:
        return []
    int8: list[Precision] = ["int8"] if hardware.int8 and calibrated else []
    bf16: list[Precision] = ["bf16"] if hardware.bf16 else []
    return [*int8, *bf16, "fp32"]


def build(model: Model, hardware: Hardware, precision: Precision, runtime: Runtime) -> Engine:
    """Compile a model, or take it from the cache."""
    from frcnn.model.engines.openvino.engine import openvino_chain
    from frcnn.model.engines.openvino.target import Target

    target = Target(hardware, precision, runtime.threads or hardware.cores)
    return Engine(KIND.name, hardware.device, precision, openvino_chain(model, target))


KIND = EngineKind("openvino", precisions, build)
