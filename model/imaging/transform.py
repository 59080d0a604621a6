"""From the P×Q image to the network's M×N input, and boxes back again."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from frcnn.model.ops.devices import CPU, constant, upload
from frcnn.model.spec import Resize, Spec

STRIP_ROWS = 1024
"""The rows that are converted at a time, so that a huge image is never converted as a whole."""
FIXED_POINT_ONE = 2048
"""OpenCV's 8-bit resize has weights of 11 bits."""


@dataclass(frozen=True)
class ImInfo:
    """The two frames of one image. Sizes and ratios are (height, width)."""

    image_size: tuple[int, int]
    input_size: tuple[int, int]
    padded_size: tuple[int, int]
    scale: float
    ratios: tuple[float, float]

    def to_image(self, input_boxes: Tensor) -> Tensor:
        """(R, 4) boxes in input pixels to image pixels."""
        return input_boxes / input_boxes.new_tensor(self.ratios[::-1] * 2)

    def to_input(self, image_boxes: Tensor) -> Tensor:
        """(R, 4) boxes in image pixels to input pixels."""
        return image_boxes * image_boxes.new_tensor(self.ratios[::-1] * 2)


def plan_resize(height: int, width: int, resize: Resize) -> ImInfo:
    """Work out M×N for a P×Q image, rounding as the model's own framework does."""
    scale = min(resize.short_side / min(height, width), resize.long_side / max(height, width))
    if not resize.enlarge:
        scale = min(scale, 1.0)

    def scaled(side: int) -> int:
        exact = side * scale
        rounded = {"torchvision": int(exact), "opencv": round(exact)}
        return max(1, rounded.get(resize.method, int(exact + 0.5)))

    def padded(side: int) -> int:  # Below 32 pixels, a backbone runs out of cells to pool.
        return math.ceil(max(side, 32) / resize.pad_multiple) * resize.pad_multiple

    def stretched(side: int) -> int:
        return padded(side - (resize.pad_multiple - 1) // 2)

    m, n = scaled(height), scaled(width)
    if resize.stretch:
        m, n = stretched(m), stretched(n)
    # OpenCV samples at the scale that it was given; the others stretch to the rounded size.
    ratios = (scale, scale) if resize.method == "opencv" else (m / height, n / width)
    return ImInfo((height, width), (m, n), (padded(m), padded(n)), scale, ratios)


def to_input(image: Image.Image, info: ImInfo, spec: Spec, device: torch.device = CPU) -> Tensor:
    """Resize, normalise and zero-pad an RGB image to (1, 3, M', N').

    `image` may be a copy of the P×Q image that was decoded at reduced size. A grey model gets its
    one channel three times, and its first layer reads only the first.
    """
    if spec.pixels.order == "grey":
        image = image.convert("L").convert("RGB")
    pixels = _resize(image, info, spec.resize, device)
    if spec.pixels.order == "bgr":
        pixels = pixels.flip(0)
    m, n = info.input_size
    mean, std = (constant(x, device)[:, None, None] for x in (spec.pixels.mean, spec.pixels.std))
    canvas = torch.empty(3, *info.padded_size, device=device)
    canvas[:, m:].zero_()
    canvas[:, :, n:].zero_()
    canvas[:, :m, :n].copy_(pixels).sub_(mean).div_(std)
    return canvas[None]


def _resize(image: Image.Image, info: ImInfo, resize: Resize, device: torch.device) -> Tensor:
    """(3, M, N) pixels, on the 0–255 scale. Methods that work in floats run on the device."""
    if resize.method == "pillow":
        image = image.resize(info.input_size[::-1], Image.Resampling.BILINEAR)
    batch = torch.from_numpy(_array_of(image))[None].permute(0, 3, 1, 2)
    if resize.method == "antialiased":
        batch = functional.interpolate(batch, info.input_size, mode="bilinear", antialias=True)
    planes = upload(batch[0], device)
    if resize.method == "mmcv" and planes.shape[1:] != info.input_size:
        return _fixed_point_bilinear(planes, info.input_size)
    if resize.method == "opencv" and planes.shape[1:] == info.image_size:
        # torch rounds the size down where OpenCV may round up: extend the edge, then cut.
        extra = math.ceil(1 / info.scale)
        right, bottom = (extra if side * info.scale % 1 else 0 for side in info.image_size[::-1])
        planes = functional.pad(planes, (0, right, 0, bottom), mode="replicate")
        return _bilinear(planes, scale=info.scale)[:, : info.input_size[0], : info.input_size[1]]
    return planes if planes.shape[1:] == info.input_size else _bilinear(planes, info.input_size)


def _array_of(image: Image.Image) -> np.ndarray:
    """Give (H, W, 3) pixels. Converted whole, a large image would briefly be held three times."""
    if image.height <= STRIP_ROWS:
        return np.array(image)
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for top in range(0, image.height, STRIP_ROWS):
        bottom = min(top + STRIP_ROWS, image.height)
        pixels[top:bottom] = np.asarray(image.crop((0, top, image.width, bottom)))
    return pixels


def _bilinear(
    planes: Tensor, size: tuple[int, int] | None = None, scale: float | None = None
) -> Tensor:
    """(3, H, W) pixels to floats, at a size or by a scale."""
    if not planes.is_cpu:
        return functional.interpolate(_floats(planes)[None], size, scale, "bilinear")[0]
    # One axis at a time. torch vectorises over channels, so the columns then pose as those.
    strips = [
        functional.interpolate(_floats(rows), size and size[1], scale, "linear")
        for rows in planes.split(STRIP_ROWS, 1)
    ]
    wide = torch.cat(strips, 1) if len(strips) > 1 else strips[0]
    columns = wide[:, :, None].permute(0, 3, 1, 2)
    tall = functional.interpolate(columns, size and (size[0], 1), scale and (scale, 1), "bilinear")
    return tall.permute(0, 2, 3, 1)[:, :, 0]


def _fixed_point_bilinear(planes: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize (3, H, W) bytes as OpenCV does, dropping the same low bits at the same steps."""
    left, right, left_weight, right_weight = _taps(planes.shape[2], size[1], planes.device)
    above, below, above_weight, below_weight = _taps(planes.shape[1], size[0], planes.device)

    def share(rows: Tensor, weight: Tensor) -> Tensor:
        lines = planes[:, rows]
        across = lines[:, :, left] * left_weight + lines[:, :, right] * right_weight
        return ((across >> 4) * weight[:, None]) >> 16

    return (share(above, above_weight) + share(below, below_weight) + 2) >> 2


def _taps(length: int, new_length: int, device: torch.device) -> list[Tensor]:
    """Give the two pixels that each new one lies between, then their whole-number weights."""
    centres = torch.arange(new_length, dtype=torch.float64, device=device) + 0.5
    places = (centres * (length / new_length) - 0.5).float()
    before = places.floor()
    weight = ((places - before) * FIXED_POINT_ONE).round().int()
    pixels = [(before.long() + step).clamp(0, length - 1) for step in (0, 1)]
    return [*pixels, FIXED_POINT_ONE - weight, weight]


def _floats(planes: Tensor) -> Tensor:
    return planes.to(torch.float32, memory_format=torch.contiguous_format)
