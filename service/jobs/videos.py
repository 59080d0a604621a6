"""A job's work on one video or stream. Import it only when a video is wanted."""

from contextlib import ExitStack, closing

from PIL import Image

from frcnn.model.errors import ImageError, OptionError
from frcnn.model.imaging.video import Frame, Video
from frcnn.service.jobs.inputs import Source
from frcnn.service.jobs.job import Job
from frcnn.service.jobs.pictures import reserve
from frcnn.service.jobs.recorder import Recorder
from frcnn.service.jobs.records import Place
from frcnn.service.jobs.worker import Failure, Outcome, Task


def run_video(job: Job, source: Source, every: int) -> None:
    """Detect in the frames that are not done yet. A bad video fails after its good frames."""
    if frames := job.journal.recall("finished video", source.name):
        job.progress.expect(frames - 1)
        job.progress.count("skipped", frames)
        return
    try:
        _VideoRun(job, source, every).run()
    except (ImageError, OptionError) as error:
        job.fail(Failure(Place(source.name), str(error)))


class _VideoRun:
    """A file is decoded from its start in every run, and drawn again from the journal's boxes."""

    def __init__(self, job: Job, source: Source, every: int):
        self.job, self.source, self.every = job, source, every
        self.video = Video(source.location, every, job.worker.limits)
        # A live stream cannot be read again, so a later run numbers on from the one before.
        following: tuple[int, float] = job.journal.recall("next of stream", source.name) or (0, 0)
        self.first, self.start = following

    def run(self) -> None:
        job, recorder, frames = self.job, None, 0
        job.progress.expect(self.video.expected_frames - 1)
        with ExitStack() as stack:
            answers = stack.enter_context(closing(self.video.map(self._work, job.threads)))
            for frame, is_new, outcome in answers:
                frames += 1
                if outcome and isinstance(outcome.drawing, Image.Image):
                    recorder = recorder or stack.enter_context(closing(self._recorder()))
                    recorder.add(outcome.drawing, frame.seconds)
                if self.video.live:
                    self._note_next(frame)
                if outcome and is_new:
                    job.keep(outcome)
                else:
                    job.progress.count("skipped")
        if not self.video.live:
            job.journal.note("finished video", self.source.name, frames)

    def _work(self, frame: Frame) -> tuple[Frame, bool, Outcome | None]:
        index, seconds = self.first + frame.index, round(self.start + frame.seconds, 6)
        place = Place(self.source.name, frame=index, seconds=seconds)
        known = self.job.journal.find(place)
        if known and not self.job.drawings:
            return frame, False, None
        task = Task(self.source, place, frame.image())
        return frame, not known, self.job.worker.run(task, known.result if known else None)

    def _note_next(self, frame: Frame) -> None:
        following = self.first + frame.index + 1, self.start + frame.seconds + 1 / self.video.rate
        self.job.journal.note("next of stream", self.source.name, following)

    def _recorder(self) -> Recorder:
        assert self.job.drawings
        wanted = self.job.drawings / f"{self.source.stem}.mp4"
        key = Place(self.source.name, frame=self.first).key
        path = reserve(self.job.journal, "drawing", key, wanted)
        return Recorder(path, self.video.rate / self.every)
