"""Runs every part, whichever of them fail."""

import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cyclopts
import psutil
import torch

from benchmarks.gpu import checks, timing
from benchmarks.gpu.bench import Bench
from frcnn.model.engines.cuda.support import find_device
from frcnn.model.errors import FrcnnError
from tests.references.families import SPECS

PARTS: dict[str, Callable[[Bench], None]] = {
    **{name: partial(checks.family_agrees_with_the_cpu, family=name) for name in SPECS},
    "mixed sizes": checks.mixed_sizes_under_load,
    "8 GB": checks.eight_gigabytes,
    "failed capture": checks.a_failed_capture,
    "python": timing.through_python,
    "http": timing.through_http,
    "profile": timing.profile_a_request,
}
PART_SECONDS = 150


def main(*, device: str = "cuda", report: Path = Path("gpu-report"), only: str = "") -> None:
    """Check the GPU engine on seeded weights, time it, and profile a request.

    Args:
        device: cpu tries this command itself, on a fake of CUDA.
        report: A folder for the profile.
        only: Run only the parts whose names hold this.
    """
    # A fault can spoil a process's CUDA context for good, so each part has a process of its own.
    # They are forked from one that has imported everything, and has never touched CUDA.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["benchmarks.gpu.checks", "benchmarks.gpu.timing"])
    try:
        target = find_device(device)
    except FrcnnError as error:
        sys.exit(f"error: {error}")
    name = torch.cuda.get_device_name(target) if target.type == "cuda" else "a fake of CUDA"
    print(f"torch {torch.__version__} on {name}")
    report.mkdir(parents=True, exist_ok=True)
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        for title in (title for title in PARTS if only in title):
            print(title, flush=True)
            start, bench = time.perf_counter(), Bench(target, report, Path(scratch))
            process = processes.Process(target=PARTS[title], args=[bench])
            process.start()
            process.join(PART_SECONDS)
            passed = process.exitcode == 0
            if process.is_alive():
                stuck = psutil.Process(process.pid)
                for each in (*stuck.children(recursive=True), stuck):  # With any server of its.
                    each.kill()
            print(f"  {'passed' if passed else 'FAILED'} in {time.perf_counter() - start:.0f} s")
            failed += [] if passed else [title]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    cyclopts.run(main)
