"""The cache of compiled OpenVINO stages. Each file is a SHA-256 digest, then the stage."""

import hashlib
import io
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from frcnn.model.cache import engines_dir, replacing
from frcnn.model.engines.hardware import cpu_features
from frcnn.model.engines.openvino.library import CORE, ov
from frcnn.model.engines.runtime import Precision
from frcnn.model.model import Model

log = logging.getLogger(__name__)

GRAPH_SOURCES = ("networks/**/*.py", "engines/openvino/*.py")


def fingerprint(model: Model, precision: Precision) -> str:
    """Make a name that changes with the weights, our code, OpenVINO's version and the CPU."""
    features = sorted(cpu_features())
    facts = (model.spec.architecture, model.digest(), precision, ov.get_version(), features)
    digest = hashlib.sha256(repr(facts).encode())
    for pattern in GRAPH_SOURCES:
        for source in sorted(Path(__file__).parents[2].glob(pattern)):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:24]


def cached_compile(
    name: str, graph: Callable[[], ov.Model], settings: dict[str, object]
) -> ov.CompiledModel:
    """Load the cached stage if it is whole. Otherwise compile `graph()`, and try to keep it."""
    path = engines_dir() / f"{name}.blob"
    with suppress(OSError, RuntimeError), path.open("rb") as file:
        digest, blob = file.read(32), file.read()
        if hashlib.sha256(blob).digest() == digest:
            return CORE.import_model(blob, "CPU", settings)

    log.info("Compiling the %s for this CPU", name.rpartition("-")[2])
    compiled, stream = CORE.compile_model(graph(), "CPU", settings), io.BytesIO()
    compiled.export_model(stream)
    try:
        with replacing(path) as scratch, scratch.open("wb") as output:
            output.writelines([hashlib.sha256(stream.getbuffer()).digest(), stream.getbuffer()])
    except OSError as error:
        log.warning("The next start will compile again, as the cache is not writable: %s", error)
    return compiled
