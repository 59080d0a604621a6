"""Refusing boxes that cannot be right as they are written, with the likely cause."""

from collections.abc import Sequence

import torch
from torch import Tensor

from frcnn.model.data.listing import Layout, Listing
from frcnn.model.errors import DataError

SLACK = 0.02
"""How far past an edge a box may reach and still fit, as a share of the image's side."""
FRACTION_LIMIT = 2
"""No corner of a box that is scaled to 0–1 lies beyond this, in whichever layout it is read."""
ENOUGH_MISFITS, MISFIT_SHARE = 5, 0.05
"""A few objects do reach past the edge. This many, and this share, point to another layout."""
BETTER_FIT = 10
"""Another layout is the likely one if it leaves this many times fewer misfits."""
OUTSIDE_SHARE = 0.1
"""With more of its boxes than this centred off the image, a dataset is of other images."""
ENOUGH_PERCENTAGES, LARGE_SIDE = 10, 300
"""So many boxes that just fill the first 100 pixels of larger images are percentages."""


def corners_of(numbers: Tensor, layout: Layout) -> Tensor:
    """(G, 2, 2) pairs of opposite corners, in the order written, from (G, 4) numbers."""
    first, second = numbers[:, :2], numbers[:, 2:]
    if layout is Layout.CORNER_AND_SIZE:
        first, second = first, first + second
    elif layout is Layout.CENTRE_AND_SIZE:
        first, second = first - second / 2, first + second / 2
    return torch.stack([first, second], 1)


def check_boxes(listing: Listing, numbers: Sequence[Tensor], sizes: Sequence[Tensor]) -> None:
    """Check each image's (G, 4) numbers, in pixels, against its width and height."""
    for entry, own in zip(listing.entries, numbers, strict=True):
        corners = corners_of(own, listing.layout)
        has_area = (corners[:, 0] != corners[:, 1]).all(1).any()
        if has_area and corners.abs().max() <= FRACTION_LIMIT and own.frac().any():
            raise DataError(
                f"the boxes of {entry.image} look normalised to 0-1, but {listing.format} needs "
                "pixels. Multiply them by the image's width and height"
            )
    every = torch.cat(list(numbers))
    size = torch.cat([size.expand(len(own), 2) for own, size in zip(numbers, sizes, strict=True)])
    if cause := _likely_cause(every, size, listing):
        misfits = (~_fits(every, size, listing.layout)).nonzero().flatten().tolist()
        images = [entry.image for entry in listing.entries for _ in entry.marks]
        raise DataError(f"{cause}. See {images[misfits[0] if misfits else 0]}, for one")


def _likely_cause(numbers: Tensor, size: Tensor, listing: Listing) -> str | None:
    count, corners = len(numbers), corners_of(numbers, listing.layout)
    misfits = int((~_fits(numbers, size, listing.layout)).sum())
    for other in Layout:
        # Sizes that always exceed the positions are so unusual that one misfit is proof enough.
        needed = 1 if other is Layout.CORNERS else max(ENOUGH_MISFITS, MISFIT_SHARE * count)
        other_misfits = int((~_fits(numbers, size, other)).sum())
        if misfits >= max(needed, BETTER_FIT * other_misfits):
            return (
                f"{misfits} of {count} boxes do not fit their images. They look like "
                f"[{other.value}], but {listing.format} needs [{listing.layout.value}]"
            )
    centres = corners.mean(1)
    outside = int(((centres < 0) | (centres > size)).any(1).sum())
    if outside > OUTSIDE_SHARE * count:
        return (
            f"{outside} of {count} boxes lie outside their images. Most likely the images were "
            "resized or rotated after they were labelled, or x and y are swapped"
        )
    if count >= ENOUGH_PERCENTAGES and size.min() >= LARGE_SIDE and numbers.frac().any():
        reach = corners.amax((0, 1))
        if ((reach > 90) & (reach <= 100 * (1 + SLACK))).all():
            return f"the boxes look like percentages, but {listing.format} needs pixels"
    return None


def _fits(numbers: Tensor, size: Tensor, layout: Layout) -> Tensor:
    """Which boxes, read in this layout, have their corners in order and lie within the image."""
    low, high = corners_of(numbers, layout).unbind(1)
    return ((low >= -SLACK * size) & (low <= high) & (high <= (1 + SLACK) * size)).all(1)
