"""What a job reads."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from frcnn.model.errors import FrcnnError
from frcnn.model.imaging.folders import find_images
from frcnn.model.imaging.streams import is_url, is_video, without_secrets


@dataclass(frozen=True, slots=True)
class Source:
    """An image file, a video file or a stream."""

    location: str
    """A path or a URL. A URL may hold a password, so show `name` instead."""
    name: str
    """What outputs and logs call it."""
    subfolder: str = ""
    """Where its drawing goes in the folder of drawings."""

    @property
    def stem(self) -> str:
        """The start of the name of any file that is made from it."""
        return "stream" if is_url(self.location) else Path(self.location).stem

    @property
    def is_video(self) -> bool:
        """Whether it has frames."""
        return is_video(self.location)


def find_sources(arguments: Sequence[str]) -> list[Source]:
    """The files and URLs that are named, and the images under the folders that are named."""
    folders = [argument for argument in arguments if Path(argument).is_dir()]
    root = common_folder(folders) if folders else ""
    urls: dict[str, str] = {}
    sources = []
    for argument in arguments:
        if is_url(argument):
            name = without_secrets(argument)
            if urls.setdefault(name, argument) != argument:  # They differ only in a secret.
                name += f"#{arguments.index(argument) + 1}"
            sources.append(Source(argument, name))
        elif argument in folders:
            if not (images := find_images(Path(argument))):
                raise FrcnnError(f"{argument} holds no images. Videos must be named one by one")
            for path in images:
                name = str(path)
                sources.append(Source(name, name, os.path.relpath(path.parent, root)))
        elif Path(argument).exists():
            sources.append(Source(argument, str(Path(argument))))
        else:
            raise FrcnnError(f"{without_secrets(argument)} does not exist")
    return sources


def each_once(sources: Iterable[Source], is_left_out: Callable[[str], bool]) -> list[Source]:
    """The first mention of each source, unless its absolute path is one to leave out."""
    first: dict[str, Source] = {}
    for source in sources:
        first.setdefault(absolute(source.name), source)
    return [source for name, source in first.items() if not is_left_out(name)]


def absolute(name: str | Path) -> str:
    """A path from the root, or a URL as it is. Links are not followed, so a file keeps its name."""
    return str(name) if is_url(name) else os.path.abspath(name)  # noqa: PTH100


def common_folder(folders: Iterable[str | Path]) -> str:
    """The deepest folder that holds all of these."""
    return os.path.commonpath([absolute(folder) for folder in folders])
