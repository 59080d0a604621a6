"""Verified downloads into the cache."""

import hashlib
import logging
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from frcnn.model.cache import cache_dir, remove_abandoned, replacing
from frcnn.model.errors import ModelError

log = logging.getLogger(__name__)

HUGGING_FACE = "https://huggingface.co"
CLOCK_TICK_SECONDS = 2
"""The coarsest step of a file system's timestamps. Two writes within it may look like one."""


def sha256_of(path: Path) -> str:
    """A file's SHA-256 digest, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Download:
    """A published file."""

    url: str
    sha256: str
    """The whole digest, or as much of its start as the publisher gives."""
    file_name: str

    @property
    def path(self) -> Path:
        """Its place in the cache."""
        return cache_dir() / "downloads" / self.file_name

    def fetch(self) -> Path:
        """The cached file, downloaded first if it is absent or damaged."""
        if not self._is_cached():
            self._download()
        return self.path

    def _is_cached(self) -> bool:
        """Whether the right file is in place. It is hashed only if it has changed."""
        if not self.path.is_file():
            return False
        remove_abandoned(self.path.parent)
        state = self._state()
        with suppress(OSError):
            if self._receipt.read_bytes() == state:
                return True
        is_settled = abs(time.time() - self.path.stat().st_mtime) > CLOCK_TICK_SECONDS
        if not sha256_of(self.path).startswith(self.sha256):
            return False
        if is_settled:
            with suppress(OSError):  # A read-only cache is hashed at each start.
                self._receipt.write_bytes(state)
        return True

    @property
    def _receipt(self) -> Path:
        """Records the state that the file was in when its hash was last found right."""
        return self.path.with_name(f".{self.file_name}.verified")

    def _state(self) -> bytes:
        now = self.path.stat()
        facts = (self.sha256, now.st_size, now.st_ino, now.st_mtime_ns, now.st_ctime_ns)
        return " ".join(map(str, facts)).encode()

    def _download(self) -> None:
        # Imported here, so that a start with a warm cache loads no HTTP client.
        from frcnn.weights.transfer import TransferError, transfer, without_password

        url = self.url
        if (mirror := os.environ.get("HF_ENDPOINT")) and url.startswith(f"{HUGGING_FACE}/"):
            url = mirror.strip().rstrip("/") + url.removeprefix(HUGGING_FACE)
        shown = without_password(url)
        log.info("Downloading %s", shown)
        try:
            with replacing(self.path, resume=True) as scratch:
                was_begun = scratch.stat().st_size > 0
                transfer(url, scratch, self.file_name)
                digest = sha256_of(scratch)
                if was_begun and not digest.startswith(self.sha256):
                    scratch.write_bytes(b"")  # What the killed process left was damaged.
                    transfer(url, scratch, self.file_name)
                    digest = sha256_of(scratch)
                if not digest.startswith(self.sha256):
                    raise ModelError(f"{shown} has SHA-256 {digest}, not {self.sha256}")
                # Dated back, so that even a write in the next instant changes the timestamp.
                earlier = time.time() - 2 * CLOCK_TICK_SECONDS
                with suppress(OSError):
                    os.utime(scratch, (earlier, earlier))
            with suppress(OSError):
                self._receipt.write_bytes(self._state())
        except (TransferError, OSError) as error:
            raise ModelError(
                f"could not download {shown} ({error}). Fetch it another way and save it as "
                f"{self.path}, or point FRCNN_CACHE_DIR at a folder that has it"
            ) from error
