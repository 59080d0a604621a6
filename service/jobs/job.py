"""A job: sources in, records and drawings out, in order."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from frcnn.model.parallel import map_in_order
from frcnn.service.jobs.inputs import Source
from frcnn.service.jobs.journal import Journal
from frcnn.service.jobs.outputs import Output
from frcnn.service.jobs.pictures import reserve
from frcnn.service.jobs.progress import Progress
from frcnn.service.jobs.records import Place, Record
from frcnn.service.jobs.worker import Failure, Outcome, Task, Worker

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """One run of a job. What the journal holds already is skipped."""

    worker: Worker
    threads: int
    journal: Journal
    output: Output
    progress: Progress
    drawings: Path | None

    def run_images(self, sources: Iterable[Source]) -> None:
        """Work through image files, going on past any that fail."""
        tasks = self._tasks(sources)
        with closing(map_in_order(self.worker.attempt, tasks, self.threads)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, Failure):
                    self.fail(outcome)
                else:
                    self.keep(outcome)

    def keep(self, outcome: Outcome) -> None:
        """Write an outcome's pictures, and then its record, which marks it as done."""
        source, place = outcome.source, outcome.place
        part = place.frame if place.page is None else place.page
        name = f"{source.stem}.jpg" if part is None else f"{source.stem}-{part:06}.jpg"
        pictures = {
            "drawing": (self.drawings, outcome.drawing),
            "still": (self.output.stills, outcome.still),
        }
        for topic, (folder, jpeg) in pictures.items():
            if folder and isinstance(jpeg, bytes):
                wanted = folder / source.subfolder / name
                reserve(self.journal, topic, place.key, wanted).write_bytes(jpeg)
        self.output.add(Record(place, outcome.result))
        self.progress.count("done")

    def fail(self, failure: Failure) -> None:
        """Report a bad input. The next run tries it again."""
        log.error("%s: %s", failure.place, failure.reason)
        self.progress.count("failed")
        self.progress.failed_files.add(failure.place.file)

    def _tasks(self, sources: Iterable[Source]) -> Iterator[Task | Failure]:
        for source in sources:
            if self.journal.find(Place(source.name)):
                self.progress.count("skipped")
                continue
            for task in self.worker.tasks_of(source):
                if task.place.page:
                    self.progress.expect(1)
                if self.journal.find(task.place):
                    self.progress.count("skipped")
                else:
                    yield task
