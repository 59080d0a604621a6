"""`frcnn detect` on images: its outputs, its drawings, and carrying on after a kill."""

import csv
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

import frcnn
from frcnn.model.imaging.drawing import draw
from frcnn.service.jobs.journal import Journal
from frcnn.service.jobs.records import Place, Record, csv_rows
from tests.jobs import (
    counts,
    detect,
    files_under,
    on_dummy_stages,
    patch,
    read_lines,
    stopped_after,
)
from tests.support import CAT, COFFEE, encoded

FORMATS = ["jsonl", "csv", "json"]
dummy_job = pytest.fixture(on_dummy_stages)


@pytest.fixture
def photos(dummy_job):
    """Nine images in eight files: two of one name, one with nothing in it, and a TIFF of two."""
    for index, name in enumerate(["a.png", "a.bmp", "b/a.png", "b/c/é.png", "d.png", "e.png"]):
        (path := Path("photos", name)).parent.mkdir(parents=True, exist_ok=True)
        patch(index).save(path)
    patch(0).save("photos/c.tif", save_all=True, append_images=[patch(1)])
    Image.new("RGB", (96, 64)).save("photos/blank.png")
    return Path("photos")


def test_detect_goes_on_past_a_bad_file_and_overwrites_nothing(
    detector, tmp_path, capsys, monkeypatch
):
    shutil.copy(COFFEE, tmp_path)
    (tmp_path / "broken.jpg").write_bytes(b"junk")
    monkeypatch.setenv("FRCNN_SCORE_THRESHOLD", "0.2")
    monkeypatch.setenv("FRCNN_PRECISION", detector.engine.precision)
    with pytest.raises(frcnn.FrcnnError, match="1 of 3 images failed"):
        detect(tmp_path, CAT, "--draw", tmp_path, "--device=cpu")
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [line.pop("file") for line in lines] == [str(tmp_path / "coffee.jpg"), str(CAT)]
    assert lines[0] == detector.detect(COFFEE, score_threshold=0.2).model_dump()
    assert (tmp_path / "coffee.jpg").read_bytes() == COFFEE.read_bytes()
    with Image.open(tmp_path / "coffee-2.jpg") as drawing:
        assert drawing.size == (600, 400)


def test_the_three_formats_hold_what_the_detector_finds(photos, stages, capsys):
    command = [photos, "--score-threshold=0.9"]
    detect(*command)
    printed = capsys.readouterr().out
    for suffix in FORMATS:
        detect(*command, "--out", f"out.{suffix}")
    assert Path("out.jsonl").read_text() == printed
    lines, coco = read_lines("out.jsonl"), COCO("out.json")
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [line.get("page") for line in lines if line["file"].endswith("tif")] == [0, 1]
    assert len(lines) == len(rows) == len(coco.imgs) == 9
    assert len(coco.anns) == 8
    for image_id, (line, row) in enumerate(zip(lines, rows, strict=True), 1):
        with Image.open(line["file"]) as image:
            image.seek(line.get("page", 0))
            expected = stages.detector.detect(image, score_threshold=0.9)
        assert line["detections"] == expected.model_dump()["detections"]
        assert (row["image_id"], row["file"]) == (str(image_id), line["file"])
        in_coco = stages.detector.detect(coco.imgs[image_id]["file_name"], score_threshold=0.9)
        assert in_coco.class_ids.tolist() == expected.class_ids.tolist()
        for found, entry in zip(expected.detections, coco.imgToAnns[image_id], strict=True):
            x, y, width, height = entry["bbox"]
            assert (x, y, x + width, y + height) == pytest.approx(found.box.corners)
            assert coco.cats[entry["category_id"]]["name"] == row["label"] == found.label
            assert [float(row[name]) for name, _ in found.box] == [*found.box.corners]


def test_supervision_imports_the_coco_file(photos):
    supervision = pytest.importorskip("supervision")
    detect(photos / "b", "--out", "out.json")
    detect(photos / "b", "--out", "out.jsonl")
    dataset = supervision.DetectionDataset.from_coco("photos/b", "out.json")
    for (_, image, boxes), line in zip(dataset, read_lines("out.jsonl"), strict=True):
        (found,) = line["detections"]
        assert image.shape == (64, 96, 3)
        assert dataset.classes[boxes.class_id[0]] == found["label"]
        assert boxes.xyxy[0].tolist() == pytest.approx([*found["box"].values()])


@pytest.mark.parametrize("suffix", FORMATS)
def test_stopped_three_times_a_job_equals_an_unbroken_one(photos, suffix, tmp_path, caplog):
    """The drawings go among the inputs, where a resumed job must not take them for images."""
    command = [photos, "--out", f"out.{suffix}", "--draw", "photos/drawn"]
    shutil.copytree(photos, "unbroken/photos")
    os.chdir("unbroken")
    detect(*command)
    expected = files_under(Path())
    os.chdir(tmp_path)
    shutil.rmtree("unbroken")

    out = Path(f"out.{suffix}")
    for records, tear in [(2, lambda b: b[:-7]), (3, lambda b: b + b'{"fi'), (1, lambda b: b)]:
        with stopped_after(records):
            detect(*command)
        if suffix != "json":
            out.write_bytes(tear(out.read_bytes()))
    detect(*command)
    assert counts(caplog) == "3 done, 0 failed, 6 skipped"
    assert files_under(Path()) == expected
    detect(*command)
    assert counts(caplog) == "0 done, 0 failed, 9 skipped"
    assert files_under(Path()) == expected


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_later_run_takes_up_new_and_mended_files(photos, suffix, caplog):
    Path("photos/f.png").write_bytes(b"junk")
    command = [photos, photos / "a.png", "--out", out := Path(f"out.{suffix}")]
    with pytest.raises(frcnn.FrcnnError, match="1 of 9 images failed"):
        detect(*command)
    assert counts(caplog) == "9 done, 1 failed, 0 skipped"
    for name in ("f.png", "g.png"):
        patch(0).save(photos / name)
    detect(*command)
    assert counts(caplog) == "2 done, 0 failed, 9 skipped"
    carried_on = out.read_bytes()
    out.unlink()
    shutil.rmtree("out-frames", ignore_errors=True)
    detect(*command)
    assert counts(caplog) == "11 done, 0 failed, 0 skipped"
    assert out.read_bytes() == carried_on


@pytest.mark.parametrize("suffix", FORMATS)
def test_no_job_overwrites_what_it_did_not_write(photos, suffix):
    out = Path(f"out.{suffix}")

    def assert_refused(reason, *command):
        before = files_under(Path())
        with pytest.raises(frcnn.FrcnnError, match=reason):
            detect(*command, "--out", out)
        assert files_under(Path()) == before

    out.write_text("mine")
    assert_refused("exists", photos)
    out.unlink()
    with stopped_after(2):
        detect(photos, "--out", out)
    assert_refused("differs in: inputs", photos / "b")
    assert_refused("differs in: score_threshold", photos, "--score-threshold=0.1")
    detect(photos, "--out", out)
    written = out.read_bytes()
    for edited in (written.replace(b"red", b"rod"), written + b"a note\n", b"mine"):
        out.write_bytes(edited)
        assert_refused("has changed", photos)
    running = Journal(Path(f".{out}.job"))
    assert_refused("another job is running", photos)
    running.close()


def test_ctrl_c_gives_up_a_scene_and_writes_what_is_done(photos, stages, monkeypatch):
    patch(0).resize((1280, 1280)).save("scene.png")
    add = Journal.add

    def add_and_interrupt(journal, record):
        add(journal, record)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Journal, "add", add_and_interrupt)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # A runner may ignore it.
    with pytest.raises(SystemExit, match="130"):
        detect(photos / "d.png", "scene.png", "--tile=64", "--out=out.json")
    signal.signal(signal.SIGINT, usual)
    assert stages.calls < 27 * 27
    assert len(COCO("out.json").imgs) == 1


def test_a_model_that_was_trained_again_is_another_job(photos):
    Path("mine.pth").write_bytes(b"first")
    detect(photos, "--model=mine.pth", "--out=out.csv")
    Path("mine.pth").write_bytes(b"second")
    with pytest.raises(frcnn.FrcnnError, match="differs in: model"):
        detect(photos, "--model=mine.pth", "--out=out.csv")


def test_drawings_keep_the_folder_tree(photos, stages):
    detect(photos, "--draw=drawn")
    names = "a a-2 b/a b/c/é blank c-000000 c-000001 d e".split()
    assert files_under(Path("drawn")).keys() == {f"{name}.jpg" for name in names}
    page = draw(patch(1), stages.detector.detect(patch(1)))
    assert Path("drawn/c-000001.jpg").read_bytes() == encoded(page, "JPEG", quality=90)
    detect(photos / "b/c", shutil.copytree(photos / "b/c", "photos/z"), "--draw=two")
    assert files_under(Path("two")).keys() == {"b/c/é.jpg", "z/é.jpg"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("suffix", FORMATS)
def test_any_name_that_linux_allows_will_do(dummy_job, suffix, caplog):
    Path("in").mkdir()
    for name in (os.fsdecode(b"caf\xe9"), 'a\nb,"c"', "x" * 251):
        patch(0).save(f"in/{name}.png")
    for expected in ("3 done, 0 failed, 0 skipped", "0 done, 0 failed, 3 skipped"):
        detect("in", "--out", f"out.{suffix}", "--draw=drawn")
        assert counts(caplog) == expected


def test_no_cell_of_the_csv_is_a_formula(stages):
    result = stages.detector.detect(patch(0))

    @given(st.text("=+-@ \t\r\n,;\"'a1é", min_size=1))
    def check(text):
        result.detections[0].label = text
        rows = csv_rows(1, Record(Place(text), result)).decode()
        (row,) = csv.reader(rows.splitlines(keepends=True))
        for cell in (row[1], row[7]):
            assert not cell.strip().startswith(tuple("=+-@"))
            assert cell in (text, f"'{text}")

    check()


def test_the_limits_are_flags_that_start_above_the_servers(dummy_job, stages, caplog, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)  # As the entry point does.
    patch(0).resize((640, 640)).save("scene.png")
    detect("scene.png", "--tile=64")
    assert stages.calls == 1 + 13 * 13
    Image.new("1", (11_000, 11_000)).save("large.png", compress_level=1)
    for arguments, reason in [
        (["scene.png", "--tile=64", "--max-tiles=168"], "169 tiles"),
        (["large.png", "--max-megapixels=120"], "11000×11000"),
    ]:
        with pytest.raises(frcnn.FrcnnError, match="1 of 1 images failed"):
            detect(*arguments)
        assert reason in caplog.text
    result = stages.detector.detect(patch(0))
    monkeypatch.setattr(stages.detector, "steps", lambda *_: iter([result]))  # Spare the decoding.
    detect("large.png")
    assert counts(caplog) == "1 done, 0 failed, 0 skipped"


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--out=out.txt"], "must end in .jsonl"),
        (["--out=out.csv", "--proposals"], "use a .jsonl file"),
        (["--out=out.csv", "--only=mauve"], "no label 'mauve'"),
        (["missing.png"], "missing.png does not exist"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_file(photos, flags, reason):
    with pytest.raises(frcnn.FrcnnError, match=reason):
        detect(photos, *flags)
    assert list(Path().iterdir()) == [photos]
