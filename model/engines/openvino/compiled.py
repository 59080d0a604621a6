"""The cache of compiled OpenVINO stages. Each file is a SHA-256 digest, then the stage."""

import hashlib
import io
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch

from frcnn.model.cache import cache_dir, replacing
from frcnn.model.engines.base import Precision
from frcnn.model.engines.openvino.library import ov
from frcnn.model.model import Model

log = logging.getLogger(__name__)

GRAPH_SOURCES = ("networks/**/*.py", "engines/openvino/*.py")


def fingerprint(model: Model, precision: Precision) -> str:
    """A name that changes with all that shapes a compiled stage: weights, code, runtime, CPU."""
    features = sorted(name for name, has in torch.cpu.get_capabilities().items() if has is True)
    facts = (model.spec.architecture, model.digest(), precision, ov.get_version(), features)
    digest = hashlib.sha256(repr(facts).encode())
    for pattern in GRAPH_SOURCES:
        for source in sorted(Path(__file__).parents[2].glob(pattern)):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:24]


def cached_compile(
    name: str, graph: Callable[[], ov.Model], settings: dict[str, object]
) -> ov.CompiledModel:
    """The cached stage if it is whole; else compile `graph()`, and keep it if the folder allows."""
    path, core = cache_dir() / "engines" / f"{name}.blob", ov.Core()
    with suppress(OSError, RuntimeError), path.open("rb") as file:
        digest, blob = file.read(32), file.read()
        if hashlib.sha256(blob).digest() == digest:
            return core.import_model(blob, "CPU", settings)

    log.info("Compiling the %s for this CPU", name.rpartition("-")[2])
    compiled, stream = core.compile_model(graph(), "CPU", settings), io.BytesIO()
    compiled.export_model(stream)
    try:
        with replacing(path) as scratch, scratch.open("wb") as output:
            output.writelines([hashlib.sha256(stream.getbuffer()).digest(), stream.getbuffer()])
    except OSError as error:
        log.warning("The next start will compile again, as the cache is not writable: %s", error)
    return compiled
