"""Putting numbered class names in order."""

from collections.abc import Iterable

from pydantic import TypeAdapter, ValidationError

from frcnn.model.labels.standard import COCO_90, UNUSED

_WHOLE_NUMBER = TypeAdapter(int)
_COCO_USED = [name != UNUSED for name in COCO_90]


def as_id(value: object) -> int | None:
    """The whole number that a value spells, as 3, "3" and "3.0" do."""
    try:
        return _WHOLE_NUMBER.validate_python(value)
    except ValidationError:
        return None


def in_id_order(pairs: Iterable[tuple[object, str]]) -> list[str]:
    """The names of (id, name) pairs. The only gaps allowed in the ids are COCO's own."""
    by_id: dict[int, str] = {}
    for written, name in pairs:
        id_ = as_id(written)
        if id_ is None:
            raise ValueError(f"the id of {name!r} is {written!r}, not a whole number")
        if id_ in by_id:
            raise ValueError(f"{by_id[id_]!r} and {name!r} have the same id, {id_}")
        by_id[id_] = name
    ids = range(min(by_id, default=0), max(by_id, default=-1) + 1)
    if len(by_id) < len(ids) and not _has_coco_gaps(ids, by_id):
        missing = next(id_ for id_ in ids if id_ not in by_id)
        raise ValueError(f"its ids have gaps, first at {missing}; name each unused slot {UNUSED}")
    return [by_id.get(id_, UNUSED) for id_ in ids]


def _has_coco_gaps(ids: range, by_id: dict[int, str]) -> bool:
    if len(ids) > len(COCO_90) + 1:  # One more may be the background.
        return False
    return [id_ in by_id for id_ in ids[-len(COCO_90) :]] == _COCO_USED
