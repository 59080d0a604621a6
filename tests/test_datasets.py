"""Annotations as labelling tools write them, and those that cannot be right."""

import json
import re

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pycocotools import mask

from frcnn.model.data.formats import read_dataset
from frcnn.model.errors import DataError
from tests.labelled import (
    CLASSES,
    SCENES,
    coco,
    coco_document,
    edit,
    photo,
    roboflow,
    scenes_of,
    voc,
    voc_text,
    write,
    yolo,
)


@st.composite
def objects(draw):
    xs, ys = (
        draw(st.sets(st.integers(0, side // 5), min_size=2, max_size=2)) for side in (200, 100)
    )
    return draw(st.sampled_from(CLASSES)), [5 * min(xs), 5 * min(ys), 5 * max(xs), 5 * max(ys)]


@settings(max_examples=25)
@given(st.dictionaries(st.sampled_from("abc"), st.lists(objects(), min_size=1), min_size=1))
def test_every_format_gives_back_the_boxes_that_were_written(tmp_path_factory, scenes):
    for form in ("coco", "voc", "yolo"):
        root = roboflow(tmp_path_factory.mktemp(form), form, {"test": scenes})
        assert scenes_of(read_dataset(root)) == scenes


@pytest.mark.parametrize(
    ("old", "new", "encoding"),
    [
        (
            "<xmin>11</xmin><ymin>21</ymin><xmax>60</xmax>",
            "<xmax>11</xmax><ymin>21</ymin><xmin>60</xmin>",
            "ascii",
        ),
        ("object>", "Object>", "utf-16"),
        ("bndbox>", "BndBox>", "utf-8-sig"),
        ("dining table", "\n Dining_Table ", "ascii"),
        (">0</difficult>", ">Unspecified</difficult>", "ascii"),
        (">0</difficult>", "/>", "ascii"),
        (">11<", "> 11,0 <", "ascii"),
        ("<annotation>", '\n<?xml version="1.0"?><annotation xmlns="urn:x">', "ascii"),
        ("<annotation>", '<?xml version="1.0" encoding="gb2312"?><annotation><f>图片</f>', "gbk"),
        ("</bndbox>", "</bndbox><part><name>ear</name><bndbox/></part>", "ascii"),
    ],
)
def test_voc_files_as_tools_write_them(tmp_path, old, new, encoding):
    voc(tmp_path, tmp_path, {**SCENES, "d": SCENES["b"]})
    edit(tmp_path / "a.xml", old, new, encoding)
    dataset = read_dataset(tmp_path)
    assert scenes_of(dataset) == {**SCENES, "d": SCENES["b"]}
    assert [(c.id, c.name) for c in dataset.categories] == list(enumerate(CLASSES, 1))
    assert not dataset.samples[0].crowd.any()


@pytest.mark.parametrize("flag", ["1", "True", " yes ", "1.0"])
def test_a_difficult_object_is_flagged_in_any_spelling(tmp_path, flag):
    voc(tmp_path, tmp_path)
    edit(tmp_path / "b.xml", "<difficult>0</difficult>", f"<Difficult>{flag}</Difficult>")
    assert [s.crowd.tolist() for s in read_dataset(tmp_path).samples] == [[0, 0], [1], [0]]


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        (voc_text([("汽车", [1, 1, 9, 9])]), "gbk", "encoding"),
        (voc_text(SCENES["a"])[:-5], "ascii", r"a\.xml"),
        ("", "ascii", r"a\.xml"),
        (voc_text(SCENES["a"]).replace("ymax", "bottom"), "ascii", "ymax"),
        (voc_text([("cat", [-0.9, -0.8, 0.5, 0.7])]), "ascii", "normalised"),
    ],
)
def test_a_bad_voc_file_is_refused(tmp_path, text, encoding, message):
    voc(tmp_path, tmp_path)
    write(tmp_path / "a.xml", text, encoding)
    with pytest.raises(DataError, match=message):
        read_dataset(tmp_path)


def coco_with(tmp_path, change, scenes=SCENES):
    """Read a COCO file whose annotations are updated with `change(x, y, width, height)`."""
    file, document = coco(tmp_path / "a.json", tmp_path, scenes), coco_document(scenes)
    for annotation in document["annotations"]:
        annotation |= change(*annotation.pop("bbox"))
    return read_dataset(write(file, json.dumps(document)))


def run_lengths(x, y, width, height):
    pixels = np.zeros((100, 200), np.uint8, order="F")
    pixels[y : y + height, x : x + width] = 1
    return {"size": [100, 200], "counts": mask.encode(pixels)["counts"].decode()}


@pytest.mark.parametrize(
    "change",
    [
        lambda x, y, w, h: {"segmentation": [[x, y, x + w, y, x, y + 1], [x, y, x, y + h, x, y]]},
        lambda x, y, w, h: {"bbox": [], "segmentation": [x, y, x + w, y, x, y + h]},
        lambda *box: {"bbox": [0, 0, 0, 0], "segmentation": run_lengths(*box)},
        lambda x, y, w, h: {"bbox": [x + w, y + h, -w, -h], "iscrowd": None},
        lambda *box: {"BBox": [str(number) for number in box], "iscrowd": "False"},
    ],
)
def test_coco_boxes_as_tools_write_them(tmp_path, change):
    dataset = coco_with(tmp_path, change)
    assert scenes_of(dataset) == SCENES
    assert [(c.id, c.name) for c in dataset.categories] == list(enumerate(CLASSES, 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y, w, h: [x / 200, y / 100, w / 200, h / 100], "normalised to 0-1"),
        (lambda x, y, w, h: [x, y, x + w, y + h], r"look like \[xmin, ymin, xmax, ymax\]"),
        (lambda x, y, w, h: [x + w / 2, y + h / 2, w, h], r"look like \[centre x"),
        (lambda *box: [3 * number for number in box], "resized"),
    ],
)
def test_coco_boxes_that_cannot_be_right_stop_the_run(tmp_path, change, message):
    scenes = {stem: 3 * objects for stem, objects in SCENES.items()}
    with pytest.raises(DataError, match=message):
        coco_with(tmp_path, lambda *box: {"bbox": change(*box)}, scenes)


def test_percentages_are_not_taken_for_pixels(tmp_path):
    photo(tmp_path / "a.jpg", (640, 480))
    scenes = {"a": [("cat", [x + 0.5, x, x + 9, x + 7]) for x in range(0, 100, 10)]}
    with pytest.raises(DataError, match="percentages"):
        read_dataset(write(tmp_path / "a.json", json.dumps(coco_document(scenes, (640, 480)))))


def test_what_was_read_and_left_out_is_logged(tmp_path, caplog):
    caplog.set_level("INFO", "frcnn")
    odd = [("cat", [5, 5, 5, 9]), ("cat", [300, 5, 320, 9]), ("cat", [180, 50, 210, 60])]
    coco(tmp_path / "a.json", tmp_path, {"a": 5 * SCENES["a"], "b": odd, "c": []})
    found = scenes_of(read_dataset(tmp_path))
    assert (found["b"], found["c"]) == ([("cat", [180, 50, 200, 60])], [])
    for line in ("COCO: 3 images, 11 boxes, 2 classes", "no area: 1", "their image: 1", "(things)"):
        assert line in caplog.text


@pytest.mark.parametrize(
    ("line", "more"),
    [
        ("0 0.55 0.775 0.2 0.35 \r\n\r\n", ""),
        ("0.0\t0,55\t0,775\t0,2\t0,35", ""),
        ("0 0.45 0.6 0.65 0.6 0.5 0.95", ""),
        ("0 0.55 0.775 0.2 0.35 0.1 0.1 0.9 0.9", "kpt_shape: [2, 2]"),
    ],
)
def test_yolo_lines_as_tools_write_them(tmp_path, line, more):
    yolo(tmp_path / "labels", tmp_path / "images")
    write(tmp_path / "data.yaml", f"names: {CLASSES}\n{more}")
    write(tmp_path / "labels/c.txt", line)
    photo(tmp_path / "images/empty.jpg")
    assert scenes_of(read_dataset(tmp_path)) == {**SCENES, "empty": []}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 0.5 0.5 0.1 0.1", "ids run from 0 to 1"),
        ("0 100 50 20 20", "looks like pixels"),
        ("0 0.5 0.5 0.1 0.1 0.93", "6 values"),
        ("0 0.5 nan 0.1 0.1", "finite"),
    ],
)
def test_a_bad_yolo_line_is_named(tmp_path, line, message):
    yolo(tmp_path, tmp_path)
    write(tmp_path / "classes.txt", "\n".join(CLASSES))
    write(tmp_path / "c.txt", f"\n{line}")
    with pytest.raises(DataError, match=re.escape("c.txt, line 2: ") + f".*{message}"):
        read_dataset(tmp_path)


def test_an_image_that_pillow_cannot_open_is_read_and_a_broken_one_is_named(tmp_path):
    voc(tmp_path, tmp_path)
    (tmp_path / "a.jpg").unlink()
    tifffile.imwrite(tmp_path / "a.tif", np.ones((100, 200, 3), np.float32), photometric="rgb")
    assert scenes_of(read_dataset(tmp_path)) == SCENES
    write(tmp_path / "b.jpg", "Not found")
    with pytest.raises(DataError, match=r"b\.jpg: this is not an image"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("tool_ignores_exif", [False, True])
def test_boxes_land_on_their_objects_in_turned_photographs(tmp_path, tool_ignores_exif):
    stored = Image.new("L", (96, 64))
    stored.paste(255, (8, 16, 40, 32))
    for turn in range(1, 9):
        (exif := Image.Exif())[274] = turn
        stored.save(path := tmp_path / f"{turn}.jpg", exif=exif, quality=100)
        with Image.open(path) as file:
            shown = ImageOps.exif_transpose(file)
        seen = stored if tool_ignores_exif else shown
        write(path.with_suffix(".xml"), voc_text([("a", seen.getbbox())], seen.size))
    for sample in read_dataset(tmp_path).samples:
        assert sample.boxes.tolist() == [list(sample.load().getbbox())]
    stored.resize((48, 32)).save(tmp_path / "1.jpg")
    with pytest.raises(DataError, match="48×32, but it was labelled at 96×64"):
        read_dataset(tmp_path)
