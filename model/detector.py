"""An image in, a `Result` out. Every model and every engine goes through `Detector`."""

from collections.abc import Generator, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from PIL import Image
from torch import Tensor

from frcnn.model.engines.base import Engine
from frcnn.model.errors import OptionError
from frcnn.model.imaging.decoding import HUGE_PIXELS, Header, read_picture, shrink_if_huge
from frcnn.model.imaging.limits import DEFAULT_LIMITS, Limits
from frcnn.model.imaging.merging import SURE, believe
from frcnn.model.imaging.sources import Channels, ImageInput, ImageSource, as_source, snapshot
from frcnn.model.imaging.streams import VideoSource
from frcnn.model.imaging.tiles import Window, plan_tiles
from frcnn.model.imaging.transform import ImInfo, plan_resize
from frcnn.model.imaging.views import View
from frcnn.model.model import Model
from frcnn.model.ops import boxes as box_ops
from frcnn.model.parallel import map_in_order
from frcnn.model.pipeline.chain import Regions
from frcnn.model.pipeline.selection import Found, Selection, select_detections
from frcnn.model.results import Box, Detection, ImageSize, InputSize, Options, Proposal, Result
from frcnn.model.stopwatch import Stopwatch

if TYPE_CHECKING:
    from frcnn.model.imaging.video import Frame

MIN_VIEW_BOXES = 300
"""How many boxes each tile may give, however few are asked for: merging drops many."""
WARM_UP_SIDE = 96
RESIZE_BYTES = 12
"""For each pixel that is resized: the picture, its copy as an array, and the resizer's own."""


class Detector:
    """A model on an engine. Threads may share one."""

    def __init__(self, model: Model, engine: Engine):
        self.name, self.spec, self.assumed = model.name, model.spec, model.assumed
        self.engine = engine

    def detect(
        self,
        image: ImageInput,
        *,
        channels: Channels | None = None,
        limits: Limits = DEFAULT_LIMITS,
        **options: Any,
    ) -> Result:
        """Find the objects in an image. The other keywords are the fields of `Options`.

        A colour array needs `channels`, which is "bgr" for OpenCV and "rgb" for most others.
        """
        return self.run(as_source(image, channels), Options(**options), Stopwatch(), limits)

    def detect_many(
        self,
        images: Iterable[ImageInput],
        *,
        channels: Channels | None = None,
        limits: Limits = DEFAULT_LIMITS,
        **options: Any,
    ) -> Iterator[Result]:
        """`detect` for each image, in order, with a few running at once to keep the engine busy.

        The images are read only as they are needed, so they may be an endless stream.
        """
        if isinstance(images, str | bytes):
            raise TypeError("detect_many takes several images; for one, use detect")
        wanted = self._checked(options)
        sources = (snapshot(as_source(image, channels)) for image in images)
        return map_in_order(
            lambda source: self.run(source, wanted, Stopwatch(), limits),
            sources,
            self.engine.workers,
        )

    def detect_video(
        self,
        source: VideoSource,
        *,
        every: int = 1,
        limits: Limits = DEFAULT_LIMITS,
        **options: Any,
    ) -> Generator[tuple["Frame", Result], None, None]:
        """Each frame of a video file or stream, with its result. It needs the `video` extra."""
        from frcnn.model.imaging.video import Video

        wanted = self._checked(options)

        def work(frame: "Frame") -> tuple["Frame", Result]:
            return frame, self.run(frame.image(), wanted, Stopwatch(), limits)

        return Video(source, every, limits).map(work, self.engine.workers)

    def memory_for(self, header: Header, options: Options) -> int:
        """An upper estimate of the bytes that `run` holds for an image, besides the network's."""
        pixels = header.width * header.height
        resized = pixels if self._needs_every_pixel(options) else min(pixels, HUGE_PIXELS)
        return max(header.memory, RESIZE_BYTES * resized)

    def run(
        self,
        image: ImageSource,
        options: Options,
        timed: Stopwatch,
        limits: Limits = DEFAULT_LIMITS,
    ) -> Result:
        """`detect`, with each stage's time added to `timed`."""
        *_, result = self.steps(image, options, timed, limits)
        assert result is not None
        return result

    @torch.no_grad()
    def steps(
        self,
        image: ImageSource,
        options: Options,
        timed: Stopwatch,
        limits: Limits = DEFAULT_LIMITS,
    ) -> Iterator[Result | None]:
        """`run`, pausing before each tile: yields None at each pause, and the result last.

        A caller may resume it on another thread, or drop it.
        """
        selection = self.selection(options)
        with timed("decode"):
            shrink_for = None if self._needs_every_pixel(options) else self.spec.resize
            picture = read_picture(image, shrink_for, limits, options.value_range)
        info = plan_resize(*picture.size, self.spec.resize)
        tiles = plan_tiles(*picture.size, options.tile, limits.max_tiles) if options.tile else []
        if tiles:
            found, regions = yield from self._find_tiled(picture.pixels, tiles, selection, timed)
        else:
            found, regions = self._find(picture.pixels, info, selection, timed)

        proposals = None
        if options.proposals:
            boxes = _boxes(box_ops.clip(info.to_image(regions.boxes), info.image_size))
            pairs = zip(boxes, regions.objectness.tolist(), strict=True)
            proposals = [Proposal(score=score, box=box) for box, score in pairs]
        yield Result(
            model=self.name,
            image=ImageSize(height=info.image_size[0], width=info.image_size[1]),
            im_info=InputSize(
                height=info.input_size[0], width=info.input_size[1], scale=info.scale
            ),
            detections=self._labelled(found)[: options.max_detections],
            truncated=len(found.boxes) > options.max_detections,
            proposals=proposals,
        )

    def selection(self, options: Options) -> Selection:
        """What `options` mean for this model. An unknown label is an `OptionError`."""
        known = [category.name for category in self.spec.categories]
        if unknown := [label for label in options.labels if label not in known]:
            raise OptionError(f"{self.name} has no label {unknown[0]!r}; it has {', '.join(known)}")
        wanted = set(options.labels or known)
        slots = [slot for slot, c in enumerate(self.spec.classes) if c and c.name in wanted]
        iou = options.iou_threshold
        return Selection(
            torch.tensor(slots, dtype=torch.int64),
            options.score_threshold,
            self.spec.postprocess.iou_threshold if iou is None else iou,
            options.max_detections + 1,  # One more shows whether the list was cut.
        )

    @torch.no_grad()
    def warm_up(self) -> None:
        """Run once, so that the first real image does not pay for the engine's set-up."""
        image, resize = Image.effect_noise((640, 480), 64).convert("RGB"), self.spec.resize
        if self.engine.device.type == "cpu":  # There, most of the set-up is the same at any size.
            resize = resize.at(min(WARM_UP_SIDE, resize.short_side))
        info = plan_resize(image.height, image.width, resize)
        self._find(image, info, self.selection(Options()), Stopwatch())

    def _checked(self, keywords: dict[str, Any]) -> Options:
        """A lazy call's options. An unknown label is refused now, not at the first result."""
        options = Options(**keywords)
        self.selection(options)
        return options

    def _needs_every_pixel(self, options: Options) -> bool:
        """Tiles are cut from the whole image, and fp32 gives exactly what the model would."""
        return self.engine.precision == "fp32" or options.tile is not None

    def _find(
        self, image: Image.Image, info: ImInfo, selection: Selection, timed: Stopwatch
    ) -> tuple[Found, Regions]:
        """Faster R-CNN: the detections, and the regions that they came from."""
        regions = self.engine.classify(image, info, timed)
        if not len(regions.boxes):
            return Found(regions.boxes, regions.objectness, selection.slots[:0]), regions
        with timed("postprocess"):
            return select_detections(regions, info, self.spec, selection), regions

    def _find_tiled(
        self, image: Image.Image, tiles: list[Window], selection: Selection, timed: Stopwatch
    ) -> Generator[None, None, tuple[Found, Regions]]:
        """`_find` in the whole image and in each tile, with a pause before each tile."""
        # Boxes that the caller does not want may still show that others are fragments.
        wider = selection._replace(
            score_threshold=min(selection.score_threshold, SURE),
            limit=max(3 * selection.limit, MIN_VIEW_BOXES),
        )
        info = plan_resize(image.height, image.width, self.spec.resize)
        overview = shrink_if_huge(image, info.input_size[::-1])
        found, regions = self._find(overview, info, wider, timed)
        whole, parts = View((0, 0, *image.size), *found), []
        for window in tiles:
            yield None
            tile = image.crop(window)
            tile_info = plan_resize(tile.height, tile.width, self.spec.resize)
            found, _ = self._find(tile, tile_info, wider, timed)
            parts.append(View.placed(window, *found))
        with timed("postprocess"):
            views = believe(whole, parts, info.scale)
            found = Found.join([Found(view.boxes, view.scores, view.slots) for view in views])
            wanted = found.take(found.scores > selection.score_threshold)
            return wanted.suppress(selection, self.spec), regions

    def _labelled(self, found: Found) -> list[Detection]:
        rows = zip(_boxes(found.boxes), found.scores.tolist(), found.slots.tolist(), strict=True)
        return [
            Detection(label=category.name, class_id=category.id, score=score, box=box)
            for box, score, slot in rows
            if (category := self.spec.classes[slot])
        ]


def _boxes(boxes: Tensor) -> list[Box]:
    rows = boxes.double().round(decimals=2).tolist()
    return [Box(xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax) for xmin, ymin, xmax, ymax in rows]
