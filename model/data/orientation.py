"""Which frame a labelling tool drew in: the upright photograph's, or the stored pixels'."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from frcnn.model.data.listing import Entry, Size
from frcnn.model.errors import DataError, naming
from frcnn.model.imaging.decoding import inspect_image
from frcnn.model.imaging.orientation import SIDEWAYS

# EXIF's orientations, by what showing the photograph upright does to the stored pixels.
AS_STORED = 1
MIRRORS_X, MIRRORS_Y = (2, 3, 7, 8), (3, 4, 6, 7)


class Frame(NamedTuple):
    """An image's size as the tool showed it, and the orientation that the tool did not apply."""

    size: Size
    orientation: int = AS_STORED

    def to_upright(self, boxes: Tensor) -> Tensor:
        """Turn (G, 4) boxes from this frame into the upright image's."""
        corners, size = boxes.view(-1, 2, 2), boxes.new_tensor(self.size)
        mirrored = boxes.new_tensor([self.orientation in MIRRORS_X, self.orientation in MIRRORS_Y])
        corners = (size - corners).where(mirrored.bool(), corners).sort(1).values
        return (corners.flip(2) if self.orientation in SIDEWAYS else corners).flatten(1)


def frames_of(entries: Sequence[Entry]) -> list[Frame]:
    """The frame that each image was labelled in.

    A tool that ignores EXIF states a turned photograph's stored size. The size cannot show that for
    a square or half-turned photograph, so those follow the others, or else count as upright.
    """
    stored = [_stored_frame(entry.image) for entry in entries]
    evidence = [_ignored_exif(entry, frame) for entry, frame in zip(entries, stored, strict=True)]
    usually = evidence.count(True) > evidence.count(False)
    return [
        frame if ignored or (ignored is None and usually) else Frame(_upright_size(frame))
        for frame, ignored in zip(stored, evidence, strict=True)
    ]


def _ignored_exif(entry: Entry, stored: Frame) -> bool | None:
    """Whether the tool drew on the stored pixels. None where the stated size does not tell."""
    if 0 in entry.size:
        return None
    if entry.size not in (stored.size, _upright_size(stored)):
        width, height = _upright_size(stored)
        raise DataError(
            f"{entry.image} is {width}×{height}, but it was labelled at "
            f"{entry.size[0]}×{entry.size[1]}. Was it resized or rotated since?"
        )
    return None if stored.size == _upright_size(stored) else entry.size == stored.size


def _upright_size(stored: Frame) -> Size:
    return stored.size[::-1] if stored.orientation in SIDEWAYS else stored.size


def _stored_frame(path: Path) -> Frame:
    with naming(path):
        header = inspect_image(path.read_bytes())
    return Frame((header.width, header.height), header.orientation)
