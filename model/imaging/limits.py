"""How much work one image may ask for."""

from dataclasses import dataclass

from frcnn.model.errors import ImageTooLargeError

MAX_PIXELS = 120_000_000
MAX_SIDE = 65_500
"""JPEG's own limit. A longer, thinner image would cost far more memory than its pixels."""
MAX_TILES = 100
BYTES_PER_PIXEL = 17
"""A decoder's allowance, for each pixel of the limit. WebP and three bands of floats need 16."""
MIN_MEMORY = 256_000_000
"""However low the limit on pixels is set."""


@dataclass(frozen=True)
class Limits:
    """The limits that a caller may move. The defaults are the server's."""

    max_pixels: int = MAX_PIXELS
    max_tiles: int = MAX_TILES

    def check_size(self, width: int, height: int) -> None:
        """Refuse an image that has too many pixels."""
        if width * height > self.max_pixels or max(width, height) > MAX_SIDE:
            raise ImageTooLargeError(
                f"the image is {width}×{height}, over the limit of {self.max_pixels:,} pixels "
                f"or {MAX_SIDE:,} on a side"
            )

    def check_memory(self, memory: int) -> None:
        """Refuse an image that would take too many bytes to decode."""
        limit = max(BYTES_PER_PIXEL * self.max_pixels, MIN_MEMORY)
        if memory > limit:
            raise ImageTooLargeError(
                f"decoding the image would take {memory // 10**6:,} MB, over the limit of "
                f"{limit // 10**6:,} MB, which rises with the limit on pixels"
            )


DEFAULT_LIMITS = Limits()
