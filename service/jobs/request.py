"""From what the command line asked for to a finished job."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

from frcnn import __version__
from frcnn.model.detector import Detector
from frcnn.model.errors import FrcnnError, OptionError
from frcnn.model.imaging.limits import Limits
from frcnn.model.imaging.streams import is_video, shown_name
from frcnn.model.results import Options
from frcnn.service.jobs.coco import CocoFile
from frcnn.service.jobs.inputs import absolute, each_once, find_sources
from frcnn.service.jobs.job import Job
from frcnn.service.jobs.journal import Journal
from frcnn.service.jobs.outputs import LinesFile, Output, check_place, journal_for
from frcnn.service.jobs.pictures import is_own
from frcnn.service.jobs.progress import set_on_interrupt, showing_progress
from frcnn.service.jobs.worker import Worker
from frcnn.weights.download import sha256_of


@dataclass(frozen=True, kw_only=True)
class Request:
    """All that `frcnn detect` was told, but for how to load the model."""

    paths: Sequence[str]
    model: str | None
    options: Options
    limits: Limits
    every: int
    out: Path | None
    drawings: Path | None


def run_job(request: Request, load: Callable[[], tuple[Detector, int]]) -> None:
    """Run a job, or what is left of it. `load` gives the detector and a number of threads.

    If any input failed, the job ends with an error after it has done all the others.
    """
    sources, out = find_sources(request.paths), request.out
    has_video = any(source.is_video for source in sources)
    if has_video:
        from frcnn.service.jobs.videos import run_video  # It needs PyAV, which is optional.
    if out:
        check_place(out)
        if request.options.proposals and out.suffix.lower() != ".jsonl" and not request.drawings:
            raise OptionError("--proposals has no place in CSV or COCO: use a .jsonl file")
    detector, threads = load()
    detector.selection(request.options)

    with journal_for(out, _identity(request, detector) if out else {}) as journal:
        if out:
            sources = each_once(sources, partial(is_own, journal))
        output = _output(request, journal, detector)
        draws, makes_stills = request.drawings is not None, output.stills is not None
        worker = Worker(detector, request.options, request.limits, draws, makes_stills)
        with (
            showing_progress(len(sources)) as progress,
            closing(output),
            set_on_interrupt(worker.stopping),
        ):
            job = Job(worker, threads, journal, output, progress, request.drawings)
            for are_videos, group in groupby(sources, lambda source: source.is_video):
                if are_videos:
                    for source in group:
                        run_video(job, source, request.every)
                else:
                    job.run_images(group)
    if failed := len(progress.failed_files):
        raise FrcnnError(f"{failed} of {len(sources)} {'inputs' if has_video else 'images'} failed")


def _identity(request: Request, detector: Detector) -> dict[str, object]:
    """What decides a job's output. Limits do not, so one may be raised to retry what failed."""
    names = [shown_name(path) for path in request.paths]
    file = Path(request.model or "").expanduser()
    return {
        "inputs": [[str(Path(name)), absolute(name)] for name in names],
        "model": [detector.name, sha256_of(file) if file.is_file() else __version__],
        "the model's labels or settings": detector.spec.model_dump_json(),
        "precision": detector.engine.precision,
        **request.options.model_dump(mode="json"),
        "every": request.every,
        "draw": request.drawings and absolute(request.drawings),
    }


def _output(request: Request, journal: Journal, detector: Detector) -> Output:
    if request.out is None:
        return Output()
    if request.out.suffix.lower() != ".json":
        return LinesFile(request.out, journal)
    named = [Path(path) for path in request.paths if Path(path).is_dir() or not is_video(path)]
    folders = [path if path.is_dir() else path.parent for path in named]
    return CocoFile(request.out, journal, detector.spec.categories, folders)
