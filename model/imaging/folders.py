"""The image files in a folder."""

from collections import deque
from pathlib import Path

SUFFIXES = frozenset(
    f".{s}" for s in "jpg jpeg jfif mpo png webp avif gif bmp tif tiff heic heif".split()
)


def find_images(folder: Path) -> list[Path]:
    """The image files anywhere under a folder, with hidden files and folders left out.

    Links to folders are followed. A folder that can be reached in several ways is read once, by
    its own path if that is among them. A link to a folder that holds `folder` is a loop.
    """
    images: list[Path] = []
    seen = set(folder.resolve().parents)
    waiting = deque([folder])
    while waiting:
        current = waiting.popleft()
        if (real := current.resolve()) in seen:
            continue
        seen.add(real)
        for path in sorted(current.glob("[!.]*")):
            if path.is_dir() and path.is_symlink():
                waiting.append(path)
            elif path.is_dir():
                waiting.appendleft(path)
            elif path.suffix.lower() in SUFFIXES and path.is_file():
                images.append(path)
    return sorted(images)
