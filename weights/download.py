"""Verified downloads into the cache."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

import httpx
from tqdm import tqdm

from frcnn.model.cache import cache_dir, replacing
from frcnn.model.errors import ModelError

log = logging.getLogger(__name__)


def sha256_of(path: Path) -> str:
    """In hexadecimal."""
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
        if self.path.is_file() and sha256_of(self.path).startswith(self.sha256):
            return self.path
        log.info("Downloading %s", self.url)
        try:
            with replacing(self.path) as scratch:
                self._stream_to(scratch)
                if not (digest := sha256_of(scratch)).startswith(self.sha256):
                    raise ModelError(f"{self.url} has SHA-256 {digest}, not {self.sha256}")
        except (httpx.HTTPError, OSError) as error:
            raise ModelError(
                f"could not download {self.url} ({error}). Fetch it another way and save it as "
                f"{self.path}, or point FRCNN_CACHE_DIR at a folder that has it"
            ) from error
        return self.path

    def _stream_to(self, path: Path) -> None:
        with (
            path.open("wb") as file,
            httpx.stream("GET", self.url, follow_redirects=True, timeout=60) as response,
        ):
            size = int(response.raise_for_status().headers.get("content-length", 0))
            with tqdm(desc=self.file_name, total=size, unit="B", unit_scale=True) as bar:
                for chunk in response.iter_bytes():
                    bar.update(file.write(chunk))
