"""Writing small labelled datasets in each format, independently of the readers."""

import json
from pathlib import Path

from PIL import Image

SIZE = WIDTH, HEIGHT = 200, 100
CLASSES = ["cat", "dining table"]
SCENES = {
    "a": [("cat", [10, 20, 60, 70]), ("dining table", [150, 5, 200, 30])],
    "b": [("dining table", [0, 40, 120, 100])],
    "c": [("cat", [90, 60, 130, 95])],
}
"""Each image's objects, with corners in pixels that are counted from 0."""


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def edit(path, old, new, encoding="utf-8"):
    assert old in path.read_text()
    write(path, path.read_text().replace(old, new), encoding)


def photo(path, size=SIZE):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size).save(path)
    return path


def only(*stems):
    return {stem: SCENES[stem] for stem in stems}


def voc_text(objects, size=SIZE):
    parts = [
        f"<object><name>{name}</name><difficult>0</difficult><bndbox><xmin>{x + 1}</xmin>"
        f"<ymin>{y + 1}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
        for name, (x, y, right, bottom) in objects
    ]
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{stated}{''.join(parts)}</annotation>"


def yolo_text(objects, size=SIZE, classes=CLASSES):
    width, height = size
    return "".join(
        f"{classes.index(name)} {(x + right) / 2 / width:.6f} {(y + bottom) / 2 / height:.6f} "
        f"{(right - x) / width:.6f} {(bottom - y) / height:.6f}\n"
        for name, (x, y, right, bottom) in objects
    )


def coco_document(scenes, size=SIZE, classes=CLASSES):
    """With Roboflow's first category, which is not a class."""
    return {
        "categories": [{"id": 0, "name": "things", "supercategory": "none"}]
        + [{"id": id_, "name": n, "supercategory": "things"} for id_, n in enumerate(classes, 1)],
        "images": [
            {"id": id_, "file_name": f"{stem}.jpg", "width": size[0], "height": size[1]}
            for id_, stem in enumerate(scenes)
        ],
        "annotations": [
            {"image_id": id_, "category_id": classes.index(name) + 1, "bbox": [x, y, r - x, b - y]}
            for id_, objects in enumerate(scenes.values())
            for name, (x, y, r, b) in objects
        ],
    }


def voc(labels, images, scenes=SCENES):
    for stem, objects in scenes.items():
        photo(images / f"{stem}.jpg")
        write(labels / f"{stem}.xml", voc_text(objects))


def yolo(labels, images, scenes=SCENES):
    for stem, objects in scenes.items():
        photo(images / f"{stem}.jpg")
        write(labels / f"{stem}.txt", yolo_text(objects))


def coco(file, images, scenes=SCENES):
    for stem in scenes:
        photo(images / f"{stem}.jpg")
    return write(file, json.dumps(coco_document(scenes)))


def roboflow(root, form, splits, size=SIZE, classes=CLASSES, place=photo):
    """A root as Roboflow exports it. `place` puts an image at a path."""
    for split, scenes in splits.items():
        folder = root / split
        for stem, objects in scenes.items():
            place(folder / ("images" if form == "yolo" else "") / f"{stem}.jpg")
            if form == "voc":
                write(folder / f"{stem}.xml", voc_text(objects, size))
            elif form == "yolo":
                write(folder / "labels" / f"{stem}.txt", yolo_text(objects, size, classes))
        if form == "coco":
            document = coco_document(scenes, size, classes)
            write(folder / "_annotations.coco.json", json.dumps(document))
    if form == "yolo":
        places = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
        write(root / "data.yaml", f"{places}nc: {len(classes)}\nnames: {classes}\n")
    write(root / "README.roboflow.txt", "This dataset was exported.")
    return root


def scenes_of(dataset):
    """A dataset in the form of `SCENES`."""
    names = [category.name for category in dataset.categories]
    scenes = {
        Path(sample.path).stem: [
            (names[slot], [round(x, 2) for x in box])
            for slot, box in zip(sample.slots, sample.boxes.tolist(), strict=True)
        ]
        for sample in dataset.samples
    }
    assert len(scenes) == len(dataset.samples)
    return scenes
