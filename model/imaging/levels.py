"""Which stored values of a deep image stand for black and for white."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from frcnn.model.errors import OptionError

TAIL = 0.002
"""The share of values that is clipped at each end: twice the 0.1% that may be wild."""
FILL_GAP = 0.25
"""How far a fill lies from the other values, as a share of their range."""
SAMPLE_PIXELS = 250_000
"""Enough to put 500 in each tail."""
BAND_PIXELS = 250_000
"""Deep pixels are worked on this many at a time, so that no copy of them all is made."""

ValueRange = tuple[float | None, float | None]
"""The stored values that stand for black and for white, where the caller knows them."""
UNSTATED: ValueRange = (None, None)


def sample_of(values: NDArray[Any]) -> NDArray[Any]:
    """(N, C) pixels of an (H, W, C) image: all of them, or a choice that is the same each time."""
    height, width, channels = values.shape
    if height * width <= SAMPLE_PIXELS:
        return values.reshape(-1, channels)
    # A regular grid could fall on a sensor's dead columns.
    places = np.sort(np.random.default_rng(0).integers(height * width, size=SAMPLE_PIXELS))
    pixels: NDArray[Any] = values[places // width, places % width]
    return pixels


def find_range(measured: NDArray[Any]) -> tuple[float, float]:
    """The range of these values, outliers aside. Scaling or shifting them moves it with them.

    A value at either end that stands apart from the rest is a fill that the file
    does not declare, such as a border of zeros or −9999. It is left out.
    """
    if not measured.size:
        return 0, 0
    ordered = np.sort(measured, axis=None).astype(float)
    low, high = _without_tails(ordered[~np.isin(ordered, _fills(ordered))])
    if low == high:  # A few marks on a flat ground.
        return float(ordered[0]), float(ordered[-1])
    return low, high


def settle_range(stated: ValueRange, found: tuple[float, float]) -> tuple[float, float]:
    """The ends that the caller stated, and the found ones for the rest."""
    low = found[0] if stated[0] is None else stated[0]
    high = found[1] if stated[1] is None else stated[1]
    if low >= high and stated != UNSTATED and found[0] < found[1]:
        raise OptionError(
            f"black would be {low:g} and white {high:g}: state both value_min and value_max"
        )
    return low, high


def to_8_bits(values: NDArray[Any], low: float, high: float) -> NDArray[np.uint8]:
    """`low` becomes 0 and `high` 255. NaN becomes 0."""
    if high <= low:
        return np.zeros(values.shape, np.uint8)
    with np.errstate(all="ignore"):
        levels = np.subtract(values, low, dtype=np.result_type(values.dtype, np.float32))
        levels *= 255 / (high - low)
    np.fmin(np.fmax(levels, 0, out=levels), 255, out=levels)
    rounded: NDArray[np.uint8] = np.rint(levels, out=levels).astype(np.uint8)
    return rounded


def bands_of(height: int, width: int) -> Iterator[slice]:
    """Runs of rows that cover an image."""
    rows = max(1, BAND_PIXELS // width)
    return (slice(top, min(top + rows, height)) for top in range(0, height, rows))


def _fills(ordered: NDArray[Any]) -> list[float]:
    low, high = _without_tails(ordered)
    between = ordered[(ordered > low) & (ordered < high)]
    inner_low, inner_high = _without_tails(between) if between.size else (low, low)
    gap = FILL_GAP * (inner_high - inner_low)
    return [end for end in (low, high) if gap and not inner_low - gap < end < inner_high + gap]


def _without_tails(ordered: NDArray[Any]) -> tuple[float, float]:
    tail = int(TAIL * len(ordered))
    return float(ordered[tail]), float(ordered[-1 - tail])
