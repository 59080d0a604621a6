"""From a video file or a stream to upright RGB frames. Import it only when a video is wanted."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby

from PIL import Image

from frcnn.model.errors import ImageError, OptionError
from frcnn.model.imaging.limits import DEFAULT_LIMITS, Limits
from frcnn.model.imaging.streams import VideoSource, newest, shown_name
from frcnn.model.imaging.video_decoder import Decoder, VideoFrame, turn_of
from frcnn.model.parallel import map_in_order


@dataclass(frozen=True)
class Frame:
    """One frame of a video."""

    index: int
    """From 0. Frames that were passed over count too."""
    seconds: float
    """Since the first frame."""
    _decoded: VideoFrame = field(repr=False)
    _turn: Image.Transpose | None = field(repr=False)

    def image(self) -> Image.Image:
        """The upright RGB pixels. They are converted on each call."""
        image = Image.fromarray(self._decoded.to_ndarray(format="rgb24", threads=1))
        return image if self._turn is None else image.transpose(self._turn)


class Video:
    """An open video, to be read once with `map`. Errors never hold its URL."""

    def __init__(self, source: VideoSource, every: int = 1, limits: Limits = DEFAULT_LIMITS):
        if every < 1:
            raise OptionError("every must be 1 or more")
        self.name, self._every, self._limits = shown_name(source), every, limits
        self._decoder = Decoder(source)
        self.live, self.rate = self._decoder.live, self._decoder.rate
        self.expected_frames = len(range(0, round(self._decoder.seconds * self.rate), every))
        """An estimate of how many frames `map` will give, or 0."""

    def map[Answer](
        self, work: Callable[[Frame], Answer], workers: int
    ) -> Generator[Answer, None, None]:
        """Call `work` on each wanted frame, in order. A damaged video ends with an `ImageError`.

        A live stream is worked on one frame at a time, always the newest, so it never lags.
        """
        frames = self._thinned(self._frames())
        with closing(self._decoder):
            if self.live:
                with closing(newest(frames)) as latest:
                    yield from map(work, latest)
            else:
                yield from map_in_order(work, frames, workers)

    def _thinned(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        for _, run in groupby(frames, lambda frame: frame.index // self._every):
            yield next(run)

    def _frames(self) -> Iterator[Frame]:
        index, seconds, last_time, turn = -1, 0.0, None, None
        for decoded in self._decoder.frames():
            self._limits.check_size(decoded.width, decoded.height)
            time = self._decoder.time_of(decoded)
            if index < 0:
                turn = turn_of(decoded)
            else:
                step = self._step(last_time, time)
                seconds += step
                if self._decoder.damaged:  # Lost frames keep their numbers.
                    index += max(0, round(step * self.rate) - 1)
            index, last_time = index + 1, time
            yield Frame(index, round(seconds, 6), decoded, turn)
        if index < 0:
            raise ImageError("the video has no frame that can be decoded")
        if self._decoder.damaged and not self.live:
            raise ImageError(f"the video is damaged or cut off; its last good frame is {index}")

    def _step(self, earlier: float | None, later: float | None) -> float:
        """The seconds between frames. Raw streams have no clock, and joined files restart it."""
        if earlier is None or later is None or later < earlier:
            return 1 / self.rate
        return later - earlier
