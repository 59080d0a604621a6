"""From what a reader found to checked samples. Every format goes through here."""

from collections import Counter

import torch
from torch import Tensor

from frcnn.model.data.checks import check_boxes, corners_of
from frcnn.model.data.dataset import Dataset, Sample
from frcnn.model.data.listing import Entry, Listing, Notes
from frcnn.model.data.orientation import Frame, frames_of
from frcnn.model.labels.names import spelling_key
from frcnn.model.spec import Category


def assemble(listing: Listing, notes: Notes) -> Dataset:
    """Check the boxes, and bring them into the pixels of the upright images."""
    frames = frames_of(listing.entries)
    sizes = [torch.tensor(frame.size, dtype=torch.float64) for frame in frames]
    numbers = [
        torch.tensor([mark.numbers for mark in entry.marks], dtype=torch.float64).view(-1, 4)
        for entry in listing.entries
    ]
    if listing.fractions:
        numbers = [own * size.repeat(2) for own, size in zip(numbers, sizes, strict=True)]
    check_boxes(listing, numbers, sizes)

    categories, slot_of = _merged_categories(listing, notes)
    samples = []
    for entry, own, frame in zip(listing.entries, numbers, frames, strict=True):
        boxes, kept = _boxes(entry, own, frame, listing, notes)
        slots = torch.tensor([slot_of[mark.name] for mark in entry.marks], dtype=torch.int64)
        crowd = torch.tensor([mark.crowd for mark in entry.marks], dtype=torch.bool)
        samples.append(Sample(entry.image, boxes[kept], slots[kept], crowd[kept]))
    return Dataset(samples, categories)


def _boxes(
    entry: Entry, numbers: Tensor, frame: Frame, listing: Listing, notes: Notes
) -> tuple[Tensor, Tensor]:
    """An image's (G, 4) boxes, clipped to it, and which of them are worth keeping."""
    low, high = corners_of(numbers, listing.layout).sort(1).values.unbind(1)
    has_area = (low < high).all(1)
    size = numbers.new_tensor(frame.size)
    low = (low - listing.first_pixel).clamp(min=0).minimum(size)
    high = high.clamp(min=0).minimum(size)
    on_image = (low < high).all(1)
    for _ in range(int((~has_area).sum())):
        notes.add("Left out, boxes with no area", entry.image)
    for _ in range(int((has_area & ~on_image).sum())):
        notes.add("Left out, boxes outside their image", entry.image)
    return frame.to_upright(torch.cat([low, high], 1).float()), has_area & on_image


def _merged_categories(listing: Listing, notes: Notes) -> tuple[list[Category], dict[str, int]]:
    """One category for each class, under its commonest spelling, and each spelling's slot."""
    uses = Counter(mark.name for entry in listing.entries for mark in entry.marks)
    spellings: dict[str, list[Category]] = {}
    for category in listing.categories:
        spellings.setdefault(spelling_key(category.name), []).append(category)
    categories = []
    slot_of: dict[str, int] = {}
    for slot, group in enumerate(spellings.values()):
        commonest = max(group, key=lambda category: uses[category.name])
        categories.append(commonest)
        slot_of |= {category.name: slot for category in group}
        if len(group) > 1:
            notes.add("Merged, classes named twice", " and ".join(repr(c.name) for c in group))
    return categories, slot_of
