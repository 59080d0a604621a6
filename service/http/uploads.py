"""The memory that request bodies hold, from their first byte to their answer."""

from collections.abc import Callable
from dataclasses import dataclass

from frcnn.service.scheduler import UnavailableError
from frcnn.service.settings import MEGA, Settings

KEYLESS_BYTES = 64 * MEGA
"""For all the bodies together whose API key is still to come, as DeepStack's clients send it."""
SMALL_BODY_BYTES = 4 * MEGA
LARGE_BODIES_SHARE = 7 / 8
"""The rest of the budget is kept for small bodies, so that large ones cannot shut them out."""


@dataclass(eq=False)
class Visit:
    """A request that has passed the gate."""

    interrupt: Callable[[Exception], None]
    """Ends the request with this error, wherever it is waiting."""
    trusted: bool
    """Whether it has shown the key, or needs none."""
    size: int = 0
    """The bytes of its body that have arrived."""


class UploadBudget:
    """Bodies with a key and bodies without one have separate budgets. A lone body always fits."""

    def __init__(self, settings: Settings):
        self._budget = settings.upload_memory_mb * MEGA
        self.visits: list[Visit] = []
        """The open requests, oldest first."""

    def check(self, visit: Visit) -> None:
        """Call this whenever a body has grown."""
        others = [
            v for v in self.visits if v.trusted == visit.trusted and v.size and v is not visit
        ]
        held = visit.size + sum(other.size for other in others)
        if visit.trusted:
            share = 1 if visit.size <= SMALL_BODY_BYTES else LARGE_BODIES_SHARE
            if others and held > share * self._budget:
                raise UnavailableError("too many large uploads are in memory")
            return
        # The oldest give way. Otherwise stalled uploads would shut out those that end in a key.
        for other in others:
            if held > KEYLESS_BYTES:
                held, other.size = held - other.size, 0
                other.interrupt(UnavailableError("too many uploads have not yet sent a key"))
