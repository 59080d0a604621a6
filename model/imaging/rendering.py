"""From decoded pixels of any kind to 8-bit RGB."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from frcnn.model.imaging.levels import (
    UNSTATED,
    ValueRange,
    bands_of,
    find_range,
    sample_of,
    settle_range,
    to_8_bits,
)
from frcnn.model.imaging.sources import Samples

EIGHT_BITS = (0, 255)


def to_rgb(decoded: Image.Image | Samples, value_range: ValueRange = UNSTATED) -> Image.Image:
    """The picture that the network is shown: deep values stretched, and transparency over white."""
    if isinstance(decoded, Samples):
        return _render(decoded, value_range)
    if decoded.mode.startswith(("I", "F")):
        values = np.asarray(decoded)[..., None]
        return _render(Samples(values, transparent=decoded.info.get("transparency")), value_range)
    image = _over_white(decoded)
    if value_range == UNSTATED:
        return image
    table = to_8_bits(np.arange(256), *settle_range(value_range, EIGHT_BITS))
    return image.point(3 * table.tolist())


def _over_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")


def _render(samples: Samples, value_range: ValueRange) -> Image.Image:
    height, width, channels = samples.values.shape
    colours = 3 if channels >= 3 else 1
    found, opaque = _measure(samples, colours)
    low, high = settle_range(value_range, found)

    image = Image.new("RGB", (width, height))
    for rows in bands_of(height, width):
        values = samples.values[rows]
        is_rendered = values.dtype == np.uint8 and (low, high) == EIGHT_BITS
        levels = (
            values[..., :colours] if is_rendered else to_8_bits(values[..., :colours], low, high)
        )
        if samples.white_is_zero:
            levels = 255 - levels
        if values.dtype != np.uint8 and (samples.nodata is not None or values.dtype.kind == "f"):
            levels[~_is_measured(values[..., :colours], samples)] = 0
        band = Image.fromarray(levels if colours == 3 else levels[..., 0]).convert("RGB")
        if (alpha := _alpha(values, samples, colours)) is not None:
            opacity = Image.fromarray(to_8_bits(alpha, 0, opaque))
            band = Image.merge(
                "RGBa" if samples.premultiplied else "RGBA", (*band.split(), opacity)
            )
        image.paste(_over_white(band), (0, rows.start))
    return image


def _measure(samples: Samples, colours: int) -> tuple[tuple[float, float], float]:
    """The range of the colours that are seen, and the alpha that stands for opaque."""
    if samples.values.dtype == np.uint8:
        return EIGHT_BITS, 255
    pixels, opaque = sample_of(samples.values), 1.0
    if (alpha := _alpha(pixels, samples, colours)) is not None:
        # Alpha need not fill its type: 1 and 255 are common in any.
        peak = int(alpha[np.isfinite(alpha)].max(initial=1))
        pixels, opaque = pixels[alpha > 0], 2 ** peak.bit_length() - 1
    values = pixels[:, :colours]
    return find_range(values[_is_measured(values, samples)]), opaque


def _is_measured(values: NDArray[Any], samples: Samples) -> NDArray[np.bool_]:
    measured: NDArray[np.bool_] = np.isfinite(values)
    if samples.nodata is not None:
        with np.errstate(over="ignore"):
            measured &= values != samples.nodata
    return measured


def _alpha(values: NDArray[Any], samples: Samples, colours: int) -> NDArray[Any] | None:
    """How opaque each of (..., C) pixels is, if any may not be."""
    if values.shape[-1] > colours:
        return values[..., colours]
    if samples.transparent is not None:
        return np.asarray((values != samples.transparent).any(-1))
    return None
