"""Class names: tidying them, and telling when two spellings mean one class."""

import re
import unicodedata
from collections.abc import Iterable

VOC_TO_COCO = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}
"""The classes that the two call by different words. The others differ in spacing at most."""

# A gap between words. One between two digits tells classes apart, as in "1-2" and "12".
_GAP = re.compile(r"(?<=[^\W\d_])[ _-]+(?=[^\W_])|(?<=\d)[ _-]+(?=[^\W\d_])")


def tidy(name: str) -> str:
    """A name with single plain spaces, and with its accents composed."""
    name = " ".join(unicodedata.normalize("NFC", name).split())
    if not name:
        raise ValueError("a class has no name")
    if any(unicodedata.category(character) == "Cc" for character in name):
        raise ValueError(f"the name {name!r} holds a control character")
    return name


def spelling_key(name: str) -> str:
    """A key that is the same for names that differ only in letter case or spacing."""
    name = unicodedata.normalize("NFKC", name).strip()
    if len(name) == 1:  # Character recognition has both "a" and "A".
        return name
    return _GAP.sub("", name.casefold())


def match_names(names: Iterable[str], among: Iterable[str]) -> dict[str, str]:
    """For each of `names` that has one, the name in `among` that means the same class.

    An equal name is preferred to another spelling, and that to the other word of VOC or COCO.
    """
    unmatched, free = list(dict.fromkeys(names)), list(dict.fromkeys(among))
    matches: dict[str, str] = {}
    for key in (str, spelling_key, _meaning_key):
        by_key = {key(candidate): candidate for candidate in reversed(free)}
        matches |= {name: by_key[key(name)] for name in unmatched if key(name) in by_key}
        unmatched = [name for name in unmatched if name not in matches]
        taken = set(matches.values())
        free = [candidate for candidate in free if candidate not in taken]
    return matches


def _meaning_key(name: str) -> str:
    key = spelling_key(name)
    return VOC_TO_COCO.get(key, key)
