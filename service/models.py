"""The models that a server holds, and how a new version of one takes over."""

import ctypes
import gc
import hashlib
import logging
import platform
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from frcnn.model.detector import Detector
from frcnn.model.engines.base import Engine
from frcnn.model.errors import FrcnnError, ModelError, OptionError, explain
from frcnn.service.sources import Source, Sources
from frcnn.weights.catalogue import BUILT_IN, BUILT_IN_FILE
from frcnn.weights.download import sha256_of

log = logging.getLogger(__name__)

VERSION_DIGITS = 12
RETIRE_SECONDS = 5
"""How long a reload waits for the old version's last requests before it tidies memory."""


class UnknownModelError(FrcnnError):
    """A request names a model that is not served."""


@dataclass
class ServedModel:
    """One version of a model. A request keeps the version that it began with."""

    detector: Detector
    version: str
    dead: bool = False
    """Whether its engine has failed on a request and then on a test image too."""

    @property
    def name(self) -> str:
        """What requests call it."""
        return self.detector.name

    @contextmanager
    def watched(self) -> Iterator[None]:
        """After an unexpected error, find out whether the image or the engine was at fault."""
        try:
            yield
        except (FrcnnError, MemoryError):
            raise
        except Exception:
            try:
                self.detector.warm_up()
            except Exception:
                log.exception("The engine of %s is dead", self.name, extra={"model": self.name})
                self.dead = True
            raise
        self.dead = False


class ModelSet:
    """Loads every model, or fails. Its mappings are replaced whole, so readers need no lock."""

    def __init__(self, sources: Sources):
        self._sources = sources
        loaded = [self._load(found) for found in sources.find().values()]
        self.served: Mapping[str, ServedModel] = {model.name: model for model in loaded}
        # With no folder there is only ever one model, whether or not --model names it.
        self._chosen = loaded[0].name if sources.model or not sources.folder else None
        self.failures: Mapping[str, str] = {}
        """Why the last reload could not load each of these."""
        _return_memory()

    @property
    def default(self) -> str | None:
        """The model for a request that names none: the one that --model gave, or the only one."""
        first, *others = self.served
        return self._chosen or (None if others else first)

    @property
    def engine(self) -> Engine:
        """One of the engines. All have the same device."""
        return next(iter(self.served.values())).detector.engine

    def pick(self, name: str | None) -> ServedModel:
        """The current version of the model that a request asks for."""
        served, name = self.served, name or self.default
        if name and name in served:
            return served[name]
        names = ", ".join(sorted(served))
        if name is None:
            raise OptionError(f"several models are served, so pick one with ?model=: {names}")
        raise UnknownModelError(f"there is no model {name!r}; the models are {names}")

    def reload(self, warm_up: Callable[[Detector], None]) -> None:
        """Read every model again, one at a time. What fails to load leaves its old version."""
        try:
            found = self._sources.find()
        except (FrcnnError, OSError) as error:
            log.error("Nothing was reloaded: %s", error)
            self.failures = dict.fromkeys(self.served, str(error))
            return
        failures = {}
        for name, sources in found.items():
            try:
                self._renew(sources, warm_up)
            except Exception as error:  # Whatever is wrong with one file, the service goes on.
                failures[name] = explain(error)
                log.error("%s was not reloaded: %s", name, failures[name], extra={"model": name})
            _return_memory()
        self._remove(self.served.keys() - found.keys() - {self._chosen}, failures)
        self.failures = failures
        log.info("Reloaded: %d served, %d failed", len(self.served), len(failures))

    def _renew(self, sources: list[Source], warm_up: Callable[[Detector], None]) -> None:
        new = self._load(sources)
        old = self.served.get(new.name)
        if old and old.version == new.version and not old.dead:
            return
        warm_up(new.detector)
        self.served = {**self.served, new.name: new}
        facts = {"model": new.name, "version": new.version}
        log.info("Version %s of %s has taken over", new.version, new.name, extra=facts)
        if old:
            in_use = weakref.ref(old)
            del old
            deadline = time.monotonic() + RETIRE_SECONDS
            while in_use() and time.monotonic() < deadline:
                time.sleep(0.05)

    def _remove(self, names: set[str], failures: dict[str, str]) -> None:
        """Stop serving the models whose files have gone, unless none would be left."""
        if names == self.served.keys():
            failures |= dict.fromkeys(names, "its file has gone, and no other model has loaded")
        elif names:
            self.served = {name: m for name, m in self.served.items() if name not in names}
            log.info("No longer serving %s", ", ".join(sorted(names)))
            _return_memory()

    def _load(self, sources: list[Source]) -> ServedModel:
        source, *rivals = sources
        if rivals:
            raise ModelError(f"{source} and {rivals[0]} would be served under the same name")
        contents = _digest(source)
        detector = self._sources.load(source)
        if _digest(source) != contents:
            raise ModelError(f"{source} changed while it was read; is it still being copied?")
        # The spec counts too, since a label file can change while the weights stay the same.
        version = hashlib.sha256(contents + detector.spec.model_dump_json().encode())
        return ServedModel(detector, version.hexdigest()[:VERSION_DIGITS])


def _digest(source: Source) -> bytes:
    """A hash of a model's file. The name of a published model always means the same weights."""
    if source in (None, BUILT_IN):
        source = BUILT_IN_FILE
    if not isinstance(source, Path) or not source.is_file():
        return str(source).encode()
    return bytes.fromhex(sha256_of(source))


def _return_memory() -> None:
    """Free what loading or an old version held. By itself, glibc would keep most of it."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
