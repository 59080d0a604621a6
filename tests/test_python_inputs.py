"""Arrays, open files and many images, through the Python interface."""

import io
import itertools
import threading

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import frcnn
from frcnn.model.imaging.decoding import read_picture
from frcnn.model.imaging.sources import as_source
from frcnn.model.parallel import LOOK_AHEAD, map_in_order
from tests.support import CAT

BGR = cv2.imread(str(CAT))
RGB = np.array(read_picture(CAT).pixels)


def shown(image, channels=None):
    return np.array(read_picture(as_source(image, channels)).pixels)


def test_every_kind_of_input_gives_the_same_pixels():
    written = io.BytesIO()
    written.write(CAT.read_bytes())
    with CAT.open("rb") as file:
        for image in (file, written, bytearray(CAT.read_bytes()), str(CAT)):
            assert (shown(image) == RGB).all()
    assert (shown(RGB, "rgb") == RGB).all()
    assert (shown(BGR, "bgr") == cv2.cvtColor(BGR, cv2.COLOR_BGR2RGB)).all()
    assert (shown(cv2.cvtColor(RGB, cv2.COLOR_RGB2BGRA), "bgr") == RGB).all()
    assert (shown(RGB[::2, ::-1, 1]) == RGB[::2, ::-1, 1:2]).all()
    assert (shown(RGB / 255, "rgb") - shown(RGB.astype("u2") * 4, "rgb").astype(int)).max() <= 1


@pytest.mark.parametrize(
    ("image", "channels", "error", "message"),
    [
        (BGR, None, frcnn.OptionError, 'channels="bgr"'),
        (BGR, "BRG", frcnn.OptionError, "must be"),
        (BGR.transpose(2, 0, 1), "bgr", frcnn.ImageError, r"\(3, 300, 451\)"),
        (BGR[:0], "bgr", frcnn.ImageError, "no pixels"),
        (None, None, TypeError, "not NoneType"),
        (torch.zeros(3, 8, 8), "rgb", TypeError, "not Tensor"),
        (io.StringIO(), None, TypeError, '"rb"'),
    ],
)
def test_a_wrong_input_is_explained(detector, image, channels, error, message):
    with pytest.raises(error, match=message):
        detector.detect(image, channels=channels)


def test_many_images_come_in_order_though_their_buffer_is_reused(detector):
    def frames():
        buffer = np.empty_like(RGB)
        for content in (RGB, 0):
            buffer[:] = content
            yield buffer
        with Image.open(CAT) as image:
            yield image

    cat, blank, again = detector.detect_many(frames(), channels="rgb")
    assert cat == again
    assert cat.detections[0].label == "cat"
    assert cat.boxes[0].tolist() == list(cat.detections[0].box.corners)
    assert (cat.scores[0], cat.class_ids[0]) == (cat.detections[0].score, 17)
    assert (blank.boxes.shape, blank.scores.shape, blank.class_ids.shape) == ((0, 4), (0,), (0,))
    assert "boxes" not in cat.model_dump()


def test_the_ordered_map_runs_items_together_and_reads_only_a_little_ahead():
    numbers, together = itertools.count(), threading.Barrier(3, timeout=30)

    def square(number):
        if number < 3:
            together.wait()
        return number**2

    assert list(itertools.islice(map_in_order(square, numbers, 3), 5)) == [0, 1, 4, 9, 16]
    assert next(numbers) <= 5 + 3 * LOOK_AHEAD


@pytest.mark.parametrize("items", [lambda: [1, 2, 0, 4], lambda: (2 // n for n in (2, 1, 0))])
def test_an_error_comes_after_the_answers_before_it(items):
    answers = map_in_order(lambda n: 4 // n, items(), 2)
    assert [next(answers), next(answers)] == [4, 2]
    with pytest.raises(ZeroDivisionError):
        next(answers)
