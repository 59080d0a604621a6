"""Finding a dataset in its folder: layouts, splits, backups, strays and other tools' exports."""

import pytest

from frcnn.model.data.formats import Source, read_dataset
from frcnn.model.data.validation import read_for_training
from frcnn.model.errors import DataError
from tests.labelled import (
    CLASSES,
    SCENES,
    coco,
    edit,
    only,
    photo,
    roboflow,
    scenes_of,
    voc,
    voc_text,
    write,
    yolo,
)

SPLITS = {"train": only("a"), "valid": only("b"), "test": only("c")}
STALE = {"a": SCENES["c"], "b": SCENES["c"]}


def assert_splits_apart(root):
    training, validation = read_for_training(root, None)
    assert [scenes_of(x) for x in (training, validation, read_dataset(root))] == [*SPLITS.values()]


@pytest.mark.parametrize("form", ["coco", "voc", "yolo"])
def test_the_splits_of_a_roboflow_root_stay_apart(tmp_path, form):
    root = roboflow(tmp_path / "whole", form, SPLITS)
    assert_splits_apart(root)
    assert scenes_of(read_dataset(root / "valid")) == only("b")
    root = roboflow(tmp_path / "untested", form, {"train": only("a"), "valid": only("b")})
    assert scenes_of(read_dataset(root)) == only("b")
    with pytest.raises(DataError, match="no test split, only train, valid"):
        Source(root).read("test")


@pytest.mark.parametrize(
    ("make", "labels", "images"),
    [
        (coco, "annotations/instances_{}2017.json", "{}2017"),
        (coco, "annotations/{}.json", "Images/{}"),
        (coco, "{}/labels.json", "{}/data"),
        (coco, "{}.json", "images"),
        (voc, "Annotations/{}", "JPEGImages/{}"),
        (voc, "{}_labels", "{}_images"),
        (voc, "annotations", "images/{}"),
        (yolo, "labels/{}", "images/{}"),
    ],
)
def test_other_layouts_of_splits(tmp_path, make, labels, images):
    for split, scenes in zip(("train", "val", "Test"), SPLITS.values(), strict=True):
        make(tmp_path / labels.format(split), tmp_path / images.format(split), scenes)
    write(tmp_path / "classes.txt", "\n".join(CLASSES))
    assert_splits_apart(tmp_path)


@pytest.mark.parametrize(
    "places",
    [
        "path: /content/gone\ntrain: images/train\nval: images/val\ntest: [images/test]",
        "train: C:\\data\\images\\train\nval: /home/me/images/val/\ntest: ./test.txt",
    ],
)
def test_a_data_yaml_from_another_machine(tmp_path, places):
    for split, scenes in zip(("train", "val", "test"), SPLITS.values(), strict=True):
        yolo(tmp_path / "labels" / split, tmp_path / "images" / split, scenes)
    write(tmp_path / "test.txt", "data/images/test/c.jpg\n")
    write(tmp_path / "data.yaml", f"{places}\nnames:\n  0: cat\n  1: dining table")
    assert_splits_apart(tmp_path)
    assert_splits_apart(tmp_path / "data.yaml")
    assert scenes_of(read_dataset(tmp_path / "test.txt")) == only("c")
    assert scenes_of(read_dataset(tmp_path / "images/val")) == only("b")


def test_the_lists_of_a_voc_root_give_its_splits(tmp_path):
    voc(tmp_path / "Annotations", tmp_path / "JPEGImages")
    write(tmp_path / "ImageSets/Main/test.txt", "c\n")
    assert scenes_of(read_for_training(tmp_path, None)[0]) == only("a", "b")
    for name, text in {"train": "a", "val": "b", "trainval": "a\nb", "cat_test": "a -1"}.items():
        write(tmp_path / f"ImageSets/Main/{name}.txt", text)
    assert_splits_apart(tmp_path)


@pytest.mark.parametrize(
    "line", ["{}", " {}  -1 ", "{}.JPG", "{},1", "JPEGImages\\{0}.jpg Annotations/{0}.xml"]
)
def test_split_lists_as_tools_write_them(tmp_path, line):
    scenes = {"my photo": SCENES["a"], "v1.2": SCENES["b"]}
    voc(tmp_path / "Annotations", tmp_path / "JPEGImages", scenes | only("c"))
    text = "\r\n\r\n".join(map(line.format, ["My Photo", "v1.2", "v1.2"]))
    listed = write(tmp_path / "ImageSets/Main/some.TXT", text, "utf-16")
    assert scenes_of(read_dataset(listed)) == scenes


def test_equal_stems_in_different_folders_keep_their_own_boxes(tmp_path):
    for day, stem in (("day1", "a"), ("day2", "b")):
        voc(tmp_path / "Annotations" / day, tmp_path / "JPEGImages" / day, {"0": SCENES[stem]})
    listed = write(tmp_path / "ImageSets/Main/default.txt", "day1/0\nday2/0")
    for path in (tmp_path, listed):
        found = [(s.path.parent.name, len(s.boxes)) for s in read_dataset(path).samples]
        assert found == [("day1", 2), ("day2", 1)]
    with pytest.raises(DataError, match="which may be"):
        read_dataset(write(listed, "0"))


@pytest.mark.parametrize(
    "folder", ["labels_old", "labels - Copy", "backup", ".trash", "__MACOSX", "a", "zz/labels"]
)
def test_a_backup_never_wins_over_the_real_annotations(tmp_path, folder):
    for stem, objects in STALE.items():
        write(tmp_path / folder / f"{stem}.xml", voc_text(objects))
    voc(tmp_path / "labels", tmp_path / "images")
    for path in (tmp_path, write(tmp_path / "some.txt", "a\nb\nc")):
        assert scenes_of(read_dataset(path)) == SCENES


def test_whole_copies_are_left_out_but_folders_with_like_names_are_not(tmp_path):
    voc(tmp_path / "1/Annotations", tmp_path / "1/JPEGImages")
    voc(tmp_path / "1/v1/Annotations", tmp_path / "1/v1/JPEGImages", STALE)
    coco(tmp_path / "2/result.json", tmp_path / "2/images")
    coco(tmp_path / "2/result_old.json", tmp_path / "2/images", STALE)
    coco(tmp_path / "2/v1/result.json", tmp_path / "2/v1/images", STALE)
    for folder, stem in (("old", "a"), ("old_town", "b"), ("test_site", "c")):
        voc(tmp_path / "3" / folder, tmp_path / "3" / folder, only(stem))
    for root in "123":
        assert scenes_of(read_dataset(tmp_path / root)) == SCENES


@pytest.mark.parametrize(("make", "labels"), [(voc, "images"), (coco, "a.json"), (yolo, "labels")])
def test_stray_files_change_nothing(tmp_path, make, labels):
    make(tmp_path / labels, tmp_path / "images")
    write(tmp_path / "classes.txt", "\n".join(CLASSES))
    for name in (".idea/workspace.xml", "images/a.jpg.aux.xml", "images/._a.xml", "pom.xml"):
        write(tmp_path / name, "<PAMDataset/>")
    write(tmp_path / "images/gone.xml", voc_text(SCENES["a"]))
    write(tmp_path / "notes.json", '{"images": 3}')
    (tmp_path / "images/circle").symlink_to(tmp_path)
    (tmp_path / "images/b.jpg").rename(tmp_path / "images/b.JPG")
    assert scenes_of(read_dataset(tmp_path)) == SCENES


def test_a_coco_image_that_is_missing_is_named(tmp_path):
    file = coco(tmp_path / "a.json", tmp_path / "images")
    edit(file, '"a.jpg"', r'"D:\\work\\a.jpg"')
    assert scenes_of(read_dataset(file)) == SCENES
    (tmp_path / "images/b.jpg").unlink()
    with pytest.raises(DataError, match=r"b\.jpg"):
        read_dataset(file)


def test_a_validation_set_of_ones_own_is_never_trained_on(tmp_path):
    everything = coco(tmp_path / "all.json", tmp_path)
    training, validation = read_for_training(
        everything, coco(tmp_path / "b.json", tmp_path, only("b"))
    )
    assert (scenes_of(training), scenes_of(validation)) == (only("a", "c"), only("b"))
    assert [read_for_training(everything, share)[1] for share in (None, 0.2)] == [0.05, 0.2]
    with pytest.raises(DataError, match="none is left"):
        read_for_training(everything, everything)
    with pytest.raises(DataError, match="from 0 up to 1"):
        read_for_training(everything, 20.0)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"version": "5", "shapes": [], "imagePath": "a.jpg"}', "labelme"),
        ("a.xml", '<annotations><version/><image id="0"/></annotations>', "CVAT.*COCO 1.0"),
        ("a.json", '[{"annotations": [{"result": [{"from_name": "x"}]}]}]', "Label Studio"),
        ("a.json", '[{"image": "a.jpg", "annotations": [{"coordinates": {}}]}]', "Create ML"),
        ("a.json", '[{"image_id": 1, "bbox": [1, 2, 3, 4], "score": 1}]', "list of detections"),
        ("a.csv", "filename,class,xmin,ymin,xmax,ymax", "table of boxes"),
        ("a.txt", "Car 0.0 0 -1.5 1 2 3 4 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5", "KITTI"),
        ("a.txt", "0 0.5 0.5 0.1 0.1", "data.yaml"),
        ("a.json", "", "empty"),
        ("a.zip", "PK", "Unpack"),
    ],
)
def test_another_tools_export_is_named_with_what_to_do(tmp_path, name, text, message):
    photo(tmp_path / "a.jpg")
    for path in (write(tmp_path / name, text), tmp_path):
        with pytest.raises(DataError, match=f"looks like .*{message}"):
            read_dataset(path)
