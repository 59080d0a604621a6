"""Datasets as labelling tools write them."""

import pytest
from PIL import Image, ImageOps

from frcnn.model.data.formats import read_dataset
from frcnn.model.errors import DataError


def test_a_voc_image_set_is_read(shared):
    dataset = read_dataset(shared / "bccd/ImageSets/Main/test.txt")
    assert len(dataset.samples) == 72
    assert [category.name for category in dataset.categories] == ["Platelets", "RBC", "WBC"]
    first = read_dataset(shared / "bccd").samples[0]
    assert (first.boxes[0].tolist(), first.slots[0]) == ([260, 177, 491, 376], 2)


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
        tags = zip(("xmin", "ymin", "xmax", "ymax"), seen.getbbox(), strict=True)
        path.with_suffix(".xml").write_text(
            f"<annotation><size><width>{seen.width}</width><height>{seen.height}</height></size>"
            f"<object><name>a</name><bndbox>{''.join(f'<{t}>{v}</{t}>' for t, v in tags)}</bndbox>"
            "</object></annotation>"
        )
    for sample in read_dataset(tmp_path).samples:
        assert sample.boxes.tolist() == [list(sample.load().getbbox())]
    stored.resize((48, 32)).save(tmp_path / "1.jpg")
    with pytest.raises(DataError, match="48×32, but it was labelled at 96×64"):
        read_dataset(tmp_path)
