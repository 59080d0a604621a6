"""What a dataset's files say, before it is checked against the images."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from json import JSONDecodeError
from pathlib import Path
from typing import Annotated, NamedTuple
from xml.etree.ElementTree import ParseError

from pydantic import BeforeValidator

from frcnn.model.errors import DataError, explain
from frcnn.model.spec import Category

Size = tuple[int, int]
"""Width and height."""
UNSTATED: Size = (0, 0)

_NO_FLAG = ("", "none", "null", "unspecified", "unknown", "n/a")


def _flag(value: object) -> object:
    word = str(value).strip().lower().removesuffix(".0")
    return False if word in _NO_FLAG else word


Flag = Annotated[bool, BeforeValidator(_flag)]
"""A flag as 1, true or yes. One that is left empty is false."""


class Layout(Enum):
    """What the four numbers of a box are."""

    CORNERS = "xmin, ymin, xmax, ymax"
    CORNER_AND_SIZE = "left, top, width, height"
    CENTRE_AND_SIZE = "centre x, centre y, width, height"


class Mark(NamedTuple):
    """One labelled object, with its box as the file has it."""

    name: str
    numbers: Sequence[float]
    crowd: bool = False


class Entry(NamedTuple):
    """An image, the size that it was labelled at, and its objects."""

    image: Path
    size: Size
    marks: list[Mark]


@dataclass
class Notes:
    """What was left out or changed while reading, for the user to see."""

    cases: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, what: str, example: object) -> None:
        """Record one case of `what`."""
        self.cases[what].append(str(example))

    def lines(self) -> list[str]:
        """A line for each kind, with its count and first example."""
        return [
            f"{what}: {len(cases)} ({'such as ' if len(cases) > 1 else ''}{cases[0]})"
            for what, cases in self.cases.items()
        ]


@dataclass(frozen=True)
class Listing:
    """One split of a dataset, as a reader found it."""

    format: str
    entries: list[Entry]
    categories: list[Category]
    layout: Layout
    fractions: bool = False
    """Whether the numbers are fractions of the image's sides, rather than pixels."""
    first_pixel: int = 0
    """The number of the leftmost column and of the top row."""


Splits = dict[str, Callable[[], Listing]]
"""A reader for each split, by its name. Only the splits that are used get read."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a parser's error into one that names the file."""
    try:
        yield
    except (JSONDecodeError, ParseError) as error:
        kind = "XML" if isinstance(error, ParseError) else "JSON"
        raise DataError(f"cannot read {path}: it is not valid {kind}: {error}") from error
    except (ValueError, OverflowError) as error:
        raise DataError(f"cannot read {path}: {explain(error)}") from error
