"""The items of a HEIF container, which holds both AVIF and HEIC (ISO/IEC 23008-12)."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from frcnn.model.imaging.formats.base import MAX_PARTS, check_count, damaged

MAX_ITEMS = 4096
"""A phone's photograph has an item for each 512-pixel tile: 768 at 200 megapixels."""


class Reader:
    """Reads big-endian fields of any number of bits, one after another."""

    def __init__(self, data: memoryview):
        self._data, self._bit = data, 0

    def bits(self, count: int) -> int:
        """The next `count` bits, as a number."""
        start, self._bit = self._bit // 8, self._bit + count
        stop = (self._bit + 7) // 8
        if stop > len(self._data):
            raise damaged("a header ends early")
        spare_bits = 8 * stop - self._bit
        return (int.from_bytes(self._data[start:stop]) >> spare_bits) % (1 << count)

    def version(self) -> int:
        """The version that opens a box. The flags after it are skipped."""
        return self.bits(32) >> 24

    def rest(self) -> memoryview:
        """The bytes not yet read."""
        return self._data[self._bit // 8 :]


class Box(NamedTuple):
    """A typed piece of the file."""

    kind: bytes
    start: int
    body: memoryview


@dataclass
class Item:
    """A coded picture, a picture made of others, or metadata."""

    kind: bytes = b""
    pixels: int = 0
    """As the container states them."""
    extents: list[memoryview] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    """The ids of the items that are decoded for it: its tiles, and its alpha plane."""


def boxes(data: memoryview) -> Iterator[Box]:
    """The boxes that follow one another in `data`."""
    start, count = 0, 0
    while start + 8 <= len(data):
        count += 1
        check_count(count, MAX_ITEMS, "HEIF boxes in a row")
        size, header = int.from_bytes(data[start : start + 4]), 8
        if size == 1:
            size, header = int.from_bytes(data[start + 8 : start + 16]), 16
        end = start + max(size, header) if size else len(data)
        yield Box(bytes(data[start + 4 : start + 8]), start, data[start + header : end])
        start = end


def read_items(data: bytes) -> tuple[int, dict[int, Item]]:
    """The id of the picture that the file shows, and all its items by id."""
    file = memoryview(data)
    meta = next((box.body[4:] for box in boxes(file) if box.kind == b"meta"), None)
    if meta is None:
        raise damaged("it holds no still picture")
    parts = {box.kind: box.body for box in boxes(meta)}
    items: dict[int, Item] = defaultdict(Item)
    _read_kinds(Reader(parts[b"iinf"]), items)
    _read_sizes(parts[b"iprp"], items)
    _read_extents(Reader(parts[b"iloc"]), (file, parts.get(b"idat", file[:0])), items)
    if b"iref" in parts:
        _read_references(Reader(parts[b"iref"]), items)
    primary = Reader(parts[b"pitm"])
    return primary.bits(32 if primary.version() else 16), items


def _read_kinds(iinf: Reader, items: dict[int, Item]) -> None:
    iinf.bits(32 if iinf.version() else 16)  # The number of entries.
    for box in boxes(iinf.rest()):
        entry = Reader(box.body)
        item = items[entry.bits(32 if entry.version() > 2 else 16)]
        entry.bits(16)  # Its protection.
        item.kind = entry.bits(32).to_bytes(4)


def _read_sizes(iprp: memoryview, items: dict[int, Item]) -> None:
    pixels_by_property: dict[int, int] = {}
    links = 0
    for box in boxes(iprp):
        if box.kind == b"ipco" and not pixels_by_property:
            for number, (kind, _, body) in enumerate(boxes(box.body), 1):
                is_size = kind == b"ispe"
                width, height = int.from_bytes(body[4:8]), int.from_bytes(body[8:12])
                pixels_by_property[number] = width * height if is_size else 0
        elif box.kind == b"ipma":
            ipma = Reader(box.body)
            version, flags = ipma.bits(8), ipma.bits(24)
            for _ in range(ipma.bits(32)):
                item, count = items[ipma.bits(32 if version else 16)], ipma.bits(8)
                links += 1 + count
                check_count(links, MAX_PARTS, "HEIF properties")
                for _ in range(count):
                    ipma.bits(1)  # Whether the property is essential.
                    number = ipma.bits(15 if flags & 1 else 7)
                    item.pixels = max(item.pixels, pixels_by_property.get(number, 0))


def _read_extents(iloc: Reader, stores: tuple[memoryview, ...], items: dict[int, Item]) -> None:
    """`stores` are what the offsets count in, by construction method: the file, or `idat`."""
    version = iloc.version()
    offset_bits, length_bits, base_bits, index_bits = (8 * iloc.bits(4) for _ in range(4))
    id_bits, extents = 32 if version == 2 else 16, 0
    for _ in range(iloc.bits(id_bits)):
        item = items[iloc.bits(id_bits)]
        store = stores[iloc.bits(16) & 0x0F if version else 0]
        iloc.bits(16)  # Which file holds the data.
        base, count = iloc.bits(base_bits), iloc.bits(16)
        extents += 1 + count
        check_count(extents, 4 * MAX_ITEMS, "HEIF extents")
        for _ in range(count):
            iloc.bits(index_bits if version else 0)
            start, length = base + iloc.bits(offset_bits), iloc.bits(length_bits)
            item.extents.append(store[start : start + length] if length else store[start:])


def _read_references(iref: Reader, items: dict[int, Item]) -> None:
    id_bits, links = 32 if iref.version() else 16, 0
    for box in boxes(iref.rest()):
        reference = Reader(box.body)
        source, count = reference.bits(id_bits), reference.bits(16)
        links += count
        check_count(links, MAX_PARTS, "HEIF references")
        targets = [reference.bits(id_bits) for _ in range(count)]
        if box.kind == b"dimg":
            items[source].inputs += targets
        elif box.kind == b"auxl":
            for target in targets:
                items[target].inputs.append(source)
