"""Drawn frames, written as an MP4. Import it only when a video is wanted."""

from fractions import Fraction
from pathlib import Path

import av
from PIL import Image

from frcnn.model.errors import FrcnnError

TICK = Fraction(1, 60_000)
"""It divides the usual frame times evenly, and is within what MPEG-4's encoder allows."""
BT_601 = 6
"""FFmpeg's number for the colour matrix that the frames are converted with."""


class Recorder:
    """A video file in which each frame keeps its time. It is created at the first frame."""

    def __init__(self, path: Path, rate: float):
        # A fragmented file plays even after a kill. This one becomes a plain MP4 when closed.
        self._container = av.open(path, "w", container_options={"movflags": "hybrid_fragmented"})
        self._path, self._last_tick = path, -1
        self._stream = self._container.add_stream(
            self._container.default_video_codec,
            Fraction(rate).limit_denominator(1001),
            {"preset": "veryfast", "tune": "zerolatency"},  # The encoder holds no frames back.
        )

    def add(self, image: Image.Image, seconds: float) -> None:
        """Append a frame. One of another size than the first is scaled to fit."""
        encoder = self._stream.codec_context
        if self._last_tick < 0:
            # Players want 4:2:0 colour, which needs even sides.
            encoder.width, encoder.height = (side + side % 2 for side in image.size)
            encoder.pix_fmt, encoder.colorspace, encoder.time_base = "yuv420p", BT_601, TICK
        frame = av.VideoFrame.from_image(image)
        self._last_tick = max(round(seconds / TICK), self._last_tick + 1)
        frame.pts, frame.time_base = self._last_tick, TICK
        self._write(frame)

    def close(self) -> None:
        """Finish the file."""
        with self._container:
            if self._last_tick >= 0:
                self._write(None)

    def _write(self, frame: av.VideoFrame | None) -> None:
        try:
            self._container.mux(self._stream.encode(frame))
        except av.FFmpegError as error:
            raise FrcnnError(f"{self._path} cannot be written: {error.strerror}") from error
