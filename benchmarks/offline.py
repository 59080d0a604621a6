"""`frcnn detect` against the server under full load, and its memory on long and large inputs."""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import cycle, islice
from pathlib import Path
from statistics import harmonic_mean
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

import cyclopts
import psutil
from PIL import Image, ImageOps

from benchmarks.harness import serving
from frcnn.model.imaging.folders import find_images
from frcnn.service.jobs.pictures import jpeg_of
from frcnn.service.jobs.recorder import Recorder

Part = Literal["speed", "memory", "scene"]
FRAME_SIZE, RATE = (640, 480), 25
SHOT = 5
"""Frames for which the video pans over one photograph."""
WARM_UP = 16
"""Images that are not timed, on either side."""
POLL = 0.5
"""Seconds between looks at a job. Each takes a little of the cores that the job needs."""


class Run(NamedTuple):
    images_a_second: float
    cpu_seconds_each: float
    megabytes: float
    seconds: float


def detect(source: Path, *flags: object) -> Run:
    """Run a job. The rates leave out its start-up and its first images. Linux only."""
    out = source.with_name(f"{source.name}.jsonl")
    out.write_bytes(b"")
    command = [sys.executable, "-m", "frcnn", "detect", source, "--out", out, *flags]
    start, lines, megabytes, samples = time.perf_counter(), 0, 0.0, []
    with psutil.Popen([*map(str, command)], stderr=subprocess.PIPE) as job, out.open("rb") as file:
        while job.poll() is None:
            with suppress(psutil.NoSuchProcess, OSError, IndexError):  # It may just have ended.
                status = Path(f"/proc/{job.pid}/status").read_text()
                megabytes = int(status.split("VmHWM:")[1].split()[0]) / 1024
                if new := file.read().count(b"\n"):
                    lines += new
                    samples.append((lines, time.perf_counter(), sum(job.cpu_times()[:2])))
            time.sleep(POLL)
        assert job.returncode == 0, job.stderr.read().decode()
    seconds = time.perf_counter() - start
    out.unlink()
    timed = [sample for sample in samples if sample[0] >= WARM_UP]
    if len(timed) < 2:
        return Run(0, 0, megabytes, seconds)
    images, wall, cpu = (last - first for first, last in zip(timed[0], timed[-1], strict=True))
    return Run(images / wall, cpu / images, megabytes, seconds)


def folder_of(photos: Sequence[Path], count: int, folder: Path) -> Path:
    folder.mkdir()
    for index, photo in enumerate(islice(cycle(photos), count)):
        (folder / f"{index:06}{photo.suffix}").symlink_to(photo.resolve())
    return folder


def frames_of(photos: Sequence[Path]) -> Iterator[Image.Image]:
    width, height = FRAME_SIZE
    for photo in cycle(photos):
        with Image.open(photo) as image:
            wide = ImageOps.fit(image.convert("RGB"), (width + SHOT, height))
        yield from (wide.crop((left, 0, left + width, height)) for left in range(SHOT))


def video_of(photos: Sequence[Path], count: int, path: Path) -> Path:
    with closing(Recorder(path, RATE)) as recorder:
        for index, frame in enumerate(islice(frames_of(photos), count)):
            recorder.add(frame, index / RATE)
    return path


def scene_of(photos: Sequence[Path], side: int, path: Path) -> Path:
    """An uncompressed TIFF, paved with photographs."""
    scene, frames = Image.new("RGB", (side, side)), islice(frames_of(photos), 0, None, SHOT)
    for top in range(0, side, FRAME_SIZE[1]):
        for left in range(0, side, FRAME_SIZE[0]):
            scene.paste(next(frames), (left, top))
    scene.save(path)
    return path


def compare(source: Path, uploads: Sequence[bytes], clients: int, flags: Sequence[object]) -> None:
    """The server gets the uploads before the job and after it, so that a drift evens out."""
    with serving("frcnn", "serve", *flags) as server:
        server.throughput(uploads, clients, WARM_UP)
        before, half = server.cpu_seconds(), len(uploads) // 2
        first = server.throughput(uploads[:half], clients, half)
        run = detect(source, *flags)
        second = server.throughput(uploads[half:], clients, half)
        cpu = (server.cpu_seconds() - before) / (2 * half)
    rate = harmonic_mean([first, second])
    print(
        f"{source.name}: "
        f"detect {run.images_a_second:.2f}/s at {1000 * run.cpu_seconds_each:.0f} ms of CPU each, "
        f"serve {rate:.2f}/s at {1000 * cpu:.0f} ms; ratio {run.images_a_second / rate:.2f}"
    )


def main(
    photos: Path,
    *,
    parts: tuple[Part, ...] = ("speed", "memory", "scene"),
    images: int = 1000,
    frames: int = 300,
    clients: int = 8,
    scene_side: int = 11_000,
    short_side: int | None = None,
    memory_short_side: int = 64,
) -> None:
    """Measure the default model.

    Args:
        photos: A folder of JPEG photographs, from which all inputs are made.
        parts: What to measure. Repeatable.
        images: The folder's length.
        frames: The video's length.
        clients: How many load the server at once.
        scene_side: The width and height of the scene.
        short_side: The network's input size. Default: the model's.
        memory_short_side: The same for the runs of ten times the length, so that they end soon.
    """
    files = find_images(photos)
    flags = ["--short-side", short_side] if short_side else []
    with TemporaryDirectory() as name:
        scratch = Path(name)
        if "speed" in parts:
            uploads = [path.read_bytes() for path in islice(cycle(files), images)]
            compare(folder_of(files, images, scratch / "folder"), uploads, clients, flags)
            uploads = [jpeg_of(frame) for frame in islice(frames_of(files), frames)]
            compare(video_of(files, frames, scratch / "video.mp4"), uploads, clients, flags)
        if "memory" in parts:
            for make, length, name in (
                (folder_of, images, "images"),
                (video_of, frames, "frames.mp4"),
            ):
                for count in (length, 10 * length):
                    source = make(files, count, scratch / f"{count}-{name}")
                    run = detect(source, "--short-side", memory_short_side)
                    print(f"{source.name}: {run.megabytes:.0f} MB at the peak")
        if "scene" in parts:
            run = detect(scene_of(files, scene_side, scratch / "scene.tif"), "--tile=640", *flags)
            print(f"{scene_side}² scene: {run.megabytes:.0f} MB at the peak, {run.seconds:.0f} s")


if __name__ == "__main__":
    cyclopts.run(main)
