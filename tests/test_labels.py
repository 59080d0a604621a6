"""Label files as people and other tools write them."""

import json

import pytest

from frcnn import ModelError
from frcnn.weights.loading import load_model
from frcnn.weights.overrides import Overrides

NAMES = ["RBC", "white cell", "Plättchen"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.txt", "\n".join(NAMES)),
        ("labels.txt", "\ufeff" + " \r\n".join(["__background__", *NAMES]) + "\r\n\r\n"),
        ("labels.names", "\n".join([*NAMES, "background"])),
        ("labels.json", json.dumps(NAMES)),
        ("labels.json", json.dumps({"3": NAMES[2], "1": NAMES[0], "2": NAMES[1]})),
        ("labels.yaml", "".join(f"- {name}\n" for name in NAMES)),
    ],
)
def test_label_files_as_people_save_them(checkpoint, tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    model = load_model(checkpoint, Overrides(labels=str(tmp_path / name)))
    assert [(c.id, c.name) for c in model.spec.classes] == list(enumerate(NAMES, 1))


@pytest.mark.parametrize(
    ("labels", "count"), [("a,b", 2), ("a,b,c,d", 4), ("__background__,a,b", 2)]
)
def test_a_label_list_of_the_wrong_length_gives_both_counts(checkpoint, labels, count):
    with pytest.raises(ModelError, match=f"{count} labels, but the model has 3 classes"):
        load_model(checkpoint, Overrides(labels=labels))
