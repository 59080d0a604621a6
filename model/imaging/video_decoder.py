"""PyAV's part in reading a video: opening it, decoding it, and noticing damage."""

import errno
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from frcnn.model.errors import FrcnnError, ImageError
from frcnn.model.imaging.containers import stated_bytes
from frcnn.model.imaging.streams import VideoSource, is_url

try:
    import av
except ImportError as missing:
    raise FrcnnError(
        'video needs PyAV: install frcnn-serve with its `video` extra, as in pip install ".[video]"'
    ) from missing

type VideoFrame = av.VideoFrame

TIMEOUT = 15
"""Seconds that a stream may stay silent. A camera's key frames can be ten seconds apart."""
DECODER_THREADS = 4
"""Each holds frames of its own, and FFmpeg's default counts the host's cores, not the quota."""
USUAL_RATE = 25
"""Frames a second, where a video does not say. FFmpeg assumes the same."""
UNREADABLE = "this holds no video in a supported format, or it was cut off before its index"
UPRIGHT = {
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}
"""By the signs of the display matrix's upper left 2×2."""


class Decoder:
    """The main video stream of a file or a URL."""

    def __init__(self, source: VideoSource):
        self._container = _open(source)
        self._stream = self._container.streams.best("video")
        self._stated_bytes = 0 if is_url(source) else stated_bytes(Path(source))
        self.rate = float(self._stream.average_rate or self._stream.guessed_rate or USUAL_RATE)
        self.seconds: float = (self._container.duration or 0) / av.time_base
        can_wait = str(source).lower().startswith(("http", "ftp", "file"))
        has_end = self.seconds > 0 or self._bytes() > 0
        self.live = is_url(source) and not (can_wait and has_end)
        self.damaged = False
        """Whether any frame has been lost so far."""
        if not self.live:  # Each thread would delay a stream by one frame.
            self._stream.codec_context.thread_type = "AUTO"
            self._stream.codec_context.thread_count = DECODER_THREADS

    def time_of(self, frame: VideoFrame) -> float | None:
        """A frame's time, from any origin. A camera's Motion JPEG has only its time of arrival."""
        is_untimed = self._container.format.flags & av.format.Flags.no_timestamps.value
        seconds: float | None = time.monotonic() if self.live and is_untimed else frame.time
        return seconds

    def close(self) -> None:
        """Close the file or the connection."""
        self._container.close()

    def frames(self) -> Iterator[VideoFrame]:
        """The frames that are whole. A recording may start between key frames; that is no fault."""
        started = False
        for packet in self._packets():
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                self.damaged |= started
                continue
            for frame in frames:
                if frame.is_corrupt:
                    self.damaged |= started
                else:
                    started = True
                    yield frame

    def _packets(self) -> Iterator[av.Packet]:
        """The packets that are whole, and then an empty one, which drains the decoder."""
        failure, suspect = None, None
        try:
            for packet in self._container.demux(self._stream):
                if not packet.size:
                    continue
                # A mark of corruption on the last packet means a cut. Elsewhere it may only be the
                # seam between joined MPEG-TS files, so the decoder is the judge.
                if suspect is not None:
                    yield suspect
                suspect = packet if packet.is_corrupt else None
                if suspect is None:
                    yield packet
        except av.FFmpegError as error:
            # FFmpeg reports EIO when the sender closes an HTTP stream that has no length.
            if not (self.live and error.errno == errno.EIO):
                failure = _reason(error)
        self.damaged |= bool(failure) or suspect is not None or self._is_short()
        drain = av.Packet()
        drain.time_base = self._stream.time_base
        yield drain
        if failure:
            raise ImageError(f"the video is cut off: {failure}")

    def _is_short(self) -> bool:
        """Whether the header or the index speaks of bytes that the file lacks."""
        entries = self._stream.index_entries
        indexed = entries[-1].pos + entries[-1].size if len(entries) else 0
        return 0 < self._bytes() < max(indexed, self._stated_bytes)

    def _bytes(self) -> int:
        """The length of the file, or 0 for a stream or a playlist."""
        is_playlist = self._container.format.name in ("hls", "dash")
        return 0 if is_playlist else max(0, self._container.size or 0)


def _open(source: VideoSource) -> av.container.InputContainer:
    try:
        if is_url(source):
            # Over UDP, RTSP loses packets whenever the machine is busy.
            container = av.open(source, timeout=TIMEOUT, options={"rtsp_flags": "prefer_tcp"})
        else:
            container = av.open(Path(source), options={"protocol_whitelist": "file"})
    except av.InvalidDataError:
        raise ImageError(UNREADABLE) from None
    except av.FFmpegError as error:  # Its own text holds the URL, password and all.
        raise ImageError(f"the video cannot be opened: {_reason(error)}") from None
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        container.close()
        raise ImageError(UNREADABLE)
    return container


def _reason(error: av.FFmpegError) -> str:
    timed_out = isinstance(error, av.ExitError)
    return f"nothing came for {TIMEOUT} seconds" if timed_out else str(error.strerror)


def turn_of(frame: VideoFrame) -> Image.Transpose | None:
    """What makes a frame upright, as a player would."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return None
    corner = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].flatten()
    a, b, c, d = np.round(corner / max(1, np.abs(corner).max())).tolist()
    return UPRIGHT.get((a, b, c, d))
