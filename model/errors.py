"""Errors whose message is written for the user."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError


class FrcnnError(Exception):
    """Something that the user can put right. The message names the cause."""


class ModelError(FrcnnError):
    """A model cannot be found, read or run as asked."""


class ImageError(FrcnnError):
    """An image cannot be decoded."""


class UnsupportedImageError(ImageError):
    """The bytes are in no image format that is served."""


class ImageTooLargeError(ImageError):
    """An image has more pixels than the limit allows."""


class OptionError(FrcnnError):
    """A detection option does not fit the model or the image."""


class DataError(FrcnnError):
    """A dataset cannot be read."""


class NonFiniteError(ArithmeticError):
    """A network gave NaN or infinity. It is no fault of the caller's."""


def explain(error: Exception) -> str:
    """One line for an error from a library: pydantic's first complaints, or its own first line."""
    if isinstance(error, ValidationError):
        return describe_fields(error.errors())
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def describe_fields(complaints: Sequence[Mapping[str, Any]]) -> str:
    """pydantic's first three complaints, each with the field that it is about."""
    return "; ".join(
        f"{'.'.join(map(str, complaint['loc']))}: {complaint['msg']}".removeprefix(": ")
        for complaint in complaints[:3]
    )


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Say which of many images could not be read."""
    try:
        yield
    except ImageError as error:
        raise DataError(f"{path}: {error}") from error
