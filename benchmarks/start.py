"""How long our commands take to start with a warm cache, against importing torchvision."""

import subprocess
import sys
import time
from functools import partial
from statistics import median

import cyclopts

from benchmarks.harness import serving
from tests.support import CAT


def seconds_to_run(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def seconds_to_serve(*flags: object) -> float:
    with serving("frcnn", "serve", *flags) as server:
        return server.start_seconds


def main(*, model: str = "resnet50-lite", rounds: int = 5) -> None:
    """Print each command's median time. They take turns, and a first round fills the caches."""
    flags = ("--model", model)
    commands = {
        "import torchvision": partial(seconds_to_run, "-c", "import torchvision"),
        "frcnn --help": partial(seconds_to_run, "-m", "frcnn", "--help"),
        "frcnn serve, until it is ready": partial(seconds_to_serve, *flags),
        "frcnn detect, on one image": partial(seconds_to_run, "-m", "frcnn", "detect", CAT, *flags),
    }
    _, *timed = ([run() for run in commands.values()] for _ in range(1 + rounds))
    medians = [median(column) for column in zip(*timed, strict=True)]
    for name, seconds in zip(commands, medians, strict=True):
        print(f"{name}: {seconds:.2f} s, {seconds / medians[0]:.2f}×")


if __name__ == "__main__":
    cyclopts.run(main)
