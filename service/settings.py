"""How the service behaves. Each field is a flag of `frcnn serve`, and a `FRCNN_*` variable."""

from dataclasses import field

from pydantic import PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from frcnn.model.engines.base import Engine
from frcnn.model.imaging.limits import MAX_PIXELS

MEGA = 1_000_000


@dataclass(frozen=True, kw_only=True, config={"extra": "forbid"})
class Settings:
    """Limits and access."""

    api_key: str | None = field(default=None, repr=False)
    """Require this key, as X-API-Key or a bearer token."""
    cors_origins: tuple[str, ...] = ()
    """Origins whose pages may call the service. Repeatable."""
    max_upload_mb: PositiveFloat = 64
    """The largest request body."""
    max_megapixels: PositiveFloat = MAX_PIXELS / MEGA
    """The largest image."""
    upload_memory_mb: PositiveFloat = 512
    """The most that all request bodies may hold at once."""
    upload_timeout: PositiveFloat = 60
    """Seconds for a body to arrive."""
    workers: PositiveInt | None = None
    """Images in the pipeline at once. Default: 2, or 4 on a GPU."""
    queue_size: PositiveInt = 64
    """Requests that may wait for a worker."""
    queue_timeout: PositiveFloat = 30
    """Seconds that a request may wait for a worker, or for memory."""

    def workers_for(self, engine: Engine) -> int:
        """How many images may be in the pipeline at once."""
        return self.workers or engine.workers
