"""The engine for NVIDIA GPUs: batches through one pass of fixed shapes, and CUDA graphs."""

from frcnn.model.engines import pytorch
from frcnn.model.engines.base import Engine, EngineKind
from frcnn.model.engines.cuda.card import Card
from frcnn.model.engines.cuda.start import start_engine
from frcnn.model.engines.hardware import Hardware
from frcnn.model.engines.runtime import Precision, Runtime
from frcnn.model.model import Model


def precisions(hardware: Hardware, calibrated: bool) -> list[Precision]:
    """Its kernels are PyTorch's, so on a GPU it has the same precisions."""
    return pytorch.precisions(hardware, calibrated) if hardware.is_gpu else []


def build(model: Model, hardware: Hardware, precision: Precision, runtime: Runtime) -> Engine:
    """Load a model onto the card, plan its memory and check its answers."""
    return start_engine(model, Card(hardware.device), precision, runtime.gpu_memory_gb)


KIND = EngineKind("cuda", precisions, build)
