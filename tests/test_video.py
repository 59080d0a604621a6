"""Video files and streams, on the command line and in Python. Every stream is on loopback."""

import gc
import json
import socket
import sys
import threading
import traceback
import tracemalloc
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pycocotools.coco import COCO

import frcnn
from frcnn.model.imaging.streams import without_secrets
from frcnn.model.imaging.video import Video
from tests.jobs import (
    counts,
    detect,
    files_under,
    on_dummy_stages,
    patch,
    read_lines,
    stopped_after,
)

dummy_job = pytest.fixture(on_dummy_stages, autouse=True)
LABELS = ["red", "green", "<b>blue</b>"]
PASSWORD = "hunter2"


def write_clip(path, images, codec="libx264", turn=None, ticks=None, colours=None, **options):
    """Ten frames a second, unless `ticks` gives each one's time in tenths."""
    with av.open(path, "w", container_options=options) as file:
        stream = file.add_stream(codec, 10)
        encoder = stream.codec_context
        encoder.width, encoder.height = images[0].size
        encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if colours:
            encoder.colorspace = colours
        if turn:
            stream.set_display_rotation(*turn)
        for tick, image in zip(ticks or range(len(images)), images, strict=True):
            frame = av.VideoFrame.from_image(image)
            frame = frame.reformat(format=encoder.pix_fmt, dst_colorspace=colours)
            frame.pts, frame.time_base = tick, Fraction(1, 10)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return Path(path)


def patches(count):
    return [patch(index) for index in range(count)]


def printed(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def assert_labels_fit_frames(lines):
    assert [line["detections"][0]["label"] for line in lines] == [
        LABELS[line["frame"] % 3] for line in lines
    ]


def opencv_frames(path):
    capture = cv2.VideoCapture(str(path))
    while (frame := capture.read()[1]) is not None:
        yield frame[..., ::-1]


def test_each_frame_has_its_number_and_its_own_time(capsys):
    ticks = [5, 6, 7, 10, 11, 20, 21]
    detect(clip := write_clip("clip 100%d.MKV", patches(7), ticks=ticks))
    lines = printed(capsys)
    assert [line["frame"] for line in lines] == list(range(7))
    assert [line["seconds"] for line in lines] == [(tick - 5) / 10 for tick in ticks]
    assert_labels_fit_frames(lines)
    detect(clip, "--every=3")
    assert printed(capsys) == lines[::3]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_rotated_clip_gives_the_boxes_of_its_upright_frames(degrees, mirrored, stages, capsys):
    upright = Image.new("RGB", (64, 96))
    upright.paste("red", (0, 16, 16, 32))
    stored = (ImageOps.mirror(upright) if mirrored else upright).rotate(-degrees, expand=True)
    detect(clip := write_clip("phone.mov", [stored] * 2, turn=(degrees, mirrored)))
    expected = stages.detector.detect(upright).model_dump()
    for line in printed(capsys):
        assert line["image"] == expected["image"]
        assert line["detections"][0]["box"] == expected["detections"][0]["box"]
    if not mirrored:  # OpenCV turns frames too, but never mirrors them.
        assert np.abs(next(opencv_frames(clip)) - np.array(upright, int)).mean() < 2


def test_the_colour_matrix_of_hd_video_is_honoured():
    clip = write_clip("hd.mp4", [Image.new("RGB", (64, 64), (30, 200, 60))], colours=1)
    (image,) = Video(clip).map(lambda frame: frame.image(), 1)
    assert image.getpixel((9, 9)) == pytest.approx((30, 200, 60), abs=4)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("clip.mp4", "libx264", {"movflags": "faststart"}),
        ("clip.mp4", "libx264", {"movflags": "empty_moov", "frag_duration": "1000000"}),
        ("clip.mkv", "libx264", {}),
        ("clip.webm", "libvpx", {}),
        ("clip.avi", "mjpeg", {}),
        ("clip.avi", "mpeg4", {}),
        ("clip.ts", "libx264", {}),
        ("clip.flv", "libx264", {}),
    ],
)
def test_a_cut_off_video_gives_its_frames_and_then_an_error(name, codec, options, capsys, caplog):
    noise = np.random.default_rng(0).integers(0, 48, (30, 64, 96, 3), np.uint8)
    images = [Image.fromarray(np.maximum(patch(i), noise[i])) for i in range(30)]
    detect(clip := write_clip(name, images, codec, **options))
    whole, data = printed(capsys), clip.read_bytes()
    assert len(whole) == 30
    with av.open(clip) as file:
        start, size = [(packet.pos, packet.size) for packet in file.demux()][22]
    # A format that states no length can be cut between two frames and still be whole.
    for end in [start + size // 2] + [start] * (clip.suffix not in (".ts", ".flv")):
        clip.write_bytes(data[:end])
        caplog.clear()
        with pytest.raises(frcnn.FrcnnError, match="1 of 1 inputs failed"):
            detect(clip)
        lines = printed(capsys)
        assert len(lines) == 22
        assert lines == [whole[line["frame"]] for line in lines]
        assert "cut off" in caplog.text


def test_a_recording_with_no_stated_length_is_whole(capsys):
    detect(write_clip("browser.webm", patches(5), "libvpx", live="1"))
    assert len(printed(capsys)) == 5


def test_joined_recordings_of_two_sizes_are_one_video(capsys):
    parts = [patches(6), [image.resize((192, 128)) for image in patches(6)]]
    joined = b"".join(write_clip("part.ts", images).read_bytes() for images in parts)
    Path("joined.ts").write_bytes(joined)
    detect("joined.ts", "--draw=.")
    lines = printed(capsys)
    assert [line["seconds"] for line in lines] == [index / 10 for index in range(12)]
    assert [line["image"]["width"] for line in lines] == [96] * 6 + [192] * 6
    assert_labels_fit_frames(lines)
    assert len(list(opencv_frames("joined.mp4"))) == 12


def test_python_gives_what_the_command_does(stages, capsys):
    detect(clip := write_clip("clip.mp4", patches(7)), "--every=2", "--only=red")
    pairs = stages.detector.detect_video(clip, every=2, labels=["red"])
    for (frame, result), line in zip(pairs, printed(capsys), strict=True):
        place = {"file": "clip.mp4", "frame": frame.index, "seconds": frame.seconds}
        assert line == place | result.model_dump()
        assert result == stages.detector.detect(frame.image(), labels=["red"])


def test_a_file_that_is_no_video_fails_alone(capsys, caplog):
    Path("empty.mp4").touch()
    no_index = write_clip("no-index.mp4", patches(5))
    no_index.write_bytes(no_index.read_bytes().partition(b"moov")[0])
    with pytest.raises(frcnn.FrcnnError, match="2 of 3 inputs failed"):
        detect("empty.mp4", no_index, write_clip("good.mp4", patches(2)))
    assert caplog.text.count("cut off before its index") == 2
    assert len(printed(capsys)) == 2


def test_the_drawn_video_is_upright_and_keeps_time():
    stored = [image.rotate(90, expand=True) for image in patches(10)]
    original = write_clip("clip.mp4", stored, turn=(-90,)).read_bytes()
    detect("clip.mp4", "--draw=.", "--every=2")
    assert Path("clip.mp4").read_bytes() == original
    drawn = list(opencv_frames("clip-2.mp4"))
    for frame, image in zip(drawn, patches(10)[::2], strict=True):
        assert 1 < np.abs(frame - np.array(image, int)).mean() < 50
    with av.open("clip-2.mp4") as file:
        assert [frame.time for frame in file.decode()] == pytest.approx([0, 0.2, 0.4, 0.6, 0.8])
        assert file.duration / av.time_base == pytest.approx(1)


def test_a_video_with_odd_sides_is_drawn():
    detect(write_clip("odd.webm", [patch(0).resize((95, 63))], "libvpx"), "--draw=.")
    assert [frame.shape for frame in opencv_frames("odd.mp4")] == [(64, 96, 3)]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "json"])
def test_a_stopped_video_carries_on_without_detecting_again(suffix, stages, caplog):
    clip = write_clip("clip.mp4", patches(24))
    detect(clip, "--every=2", f"--out=whole/out.{suffix}", "--draw=whole")
    command = [clip, "--every=2", f"--out=broken/out.{suffix}", "--draw=broken"]
    for _ in range(3):
        with stopped_after(3):
            detect(*command)
    stages.calls = 0
    for expected in ("3 done, 0 failed, 9 skipped", "0 done, 0 failed, 12 skipped"):
        detect(*command)
        assert (counts(caplog), stages.calls) == (expected, 3)
        assert files_under(Path("broken")) == files_under(Path("whole"))


def test_a_videos_coco_file_comes_with_its_frames(stages):
    detect(write_clip("clip.mp4", patches(5)), "--every=2", "--out=set.json")
    images = COCO("set.json").imgs.values()
    assert [image["frame"] for image in images] == [0, 2, 4]
    for image in images:
        result = stages.detector.detect(Path("set-frames", image["file_name"]))
        assert result.detections[0].label == LABELS[image["frame"] % 3]


def test_pythons_memory_is_flat_at_ten_times_the_length():
    peaks = []
    for run, length in enumerate((2, 15, 150)):  # The first run fills the caches.
        clip = write_clip(f"{run}.mp4", patches(length))
        gc.collect()
        tracemalloc.start()
        detect(clip, f"--out={run}.json")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 135 * 1000  # One result is over 2,000 bytes.


@contextmanager
def served(respond):
    """The URL, with a password, of a server that answers with `respond(handler)`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            with suppress(ConnectionError):
                respond(self)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield f"http://admin:{PASSWORD}@127.0.0.1:{server.server_port}/cam?pwd={PASSWORD}"
        finally:
            server.shutdown()
            thread.join()


def camera(frames, pause=lambda: None):
    """Motion JPEG, as cameras send it. It calls `pause` when half has been sent."""
    data = write_clip("camera.mjpeg", patches(frames), "mjpeg").read_bytes()
    jpegs = [b"\xff\xd8" + part for part in data.split(b"\xff\xd8")[1:]]

    def respond(handler):
        handler.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        handler.end_headers()
        for index, jpeg in enumerate(jpegs):
            head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
            handler.wfile.write(head + jpeg + b"\r\n")
            if index == frames // 2:
                pause()

    return respond


def test_a_live_stream_drops_the_frames_that_come_during_slow_work():
    working = threading.Event()

    def slow(frame):
        working.set()
        for thread in threading.enumerate():
            if thread.name == "frcnn-stream":
                thread.join(30)
        return frame.index

    with served(camera(400, lambda: working.wait(30))) as url:
        first, last = Video(url).map(slow, 2)
    assert first <= 200
    assert last == 399


def test_a_file_at_a_url_loses_no_frame(capsys):
    data = write_clip("clip.mp4", patches(30), movflags="faststart").read_bytes()

    def respond(handler):
        handler.send_header("Content-Length", len(data))
        handler.end_headers()
        handler.wfile.write(data)

    with served(respond) as url:
        detect(url)
    assert [line["frame"] for line in printed(capsys)] == list(range(30))


def test_a_stream_is_numbered_on_and_its_password_is_written_nowhere(capfd, caplog):
    with served(camera(30)) as url:
        for _ in range(2):
            detect(url, "--out=out.jsonl", "--draw=drawn")
    lines = read_lines("out.jsonl")
    frames = [line["frame"] for line in lines]
    assert frames == sorted(set(frames))
    assert frames[-1] == 59
    assert_labels_fit_frames(lines)
    assert files_under(Path("drawn")).keys() == {"stream.mp4", "stream-2.mp4"}

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"rtsp://admin:{PASSWORD}@127.0.0.1:{closed.getsockname()[1]}/cam"
        with pytest.raises(frcnn.FrcnnError, match="1 of 1"):
            detect(url)
        with pytest.raises(frcnn.ImageError, match="refused") as raised:
            Video(url)
    shown = [caplog.text, *capfd.readouterr(), *traceback.format_exception(raised.value)]
    assert PASSWORD not in "".join(shown)
    assert not any(PASSWORD.encode() in f.read_bytes() for f in Path().glob("*.*"))


def test_a_stream_that_falls_silent_is_an_error(monkeypatch):
    monkeypatch.setattr("frcnn.model.imaging.video_decoder.TIMEOUT", 1)
    done = threading.Event()
    with served(camera(400, lambda: done.wait(30))) as url:
        with pytest.raises(frcnn.ImageError, match="nothing came for 1 seconds"):
            list(Video(url).map(lambda frame: frame.index, 1))
        done.set()


@given(st.text("ab1:@/#?%&= ", min_size=1))
def test_any_password_is_taken_out_of_a_url(password):
    url = without_secrets(f"rtsp://admin:{password}@camera.invalid:554/live?channel=2")
    assert url == "rtsp://camera.invalid:554/live?channel=2"


def test_without_pyav_the_error_says_what_to_install(monkeypatch):
    Path("clip.mp4").touch()
    monkeypatch.setitem(sys.modules, "av", None)
    for name in [name for name in sys.modules if name.startswith("frcnn.") and "video" in name]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(frcnn.FrcnnError, match="`video` extra"):
        detect("clip.mp4")
