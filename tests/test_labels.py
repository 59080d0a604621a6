"""Label files as people and other tools write them."""

import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

from frcnn import ModelError
from frcnn.model.labels.names import match_names
from frcnn.model.labels.standard import COCO_80, COCO_90, VOC
from frcnn.model.text import read_text
from frcnn.weights.labels import default_classes, read_labels, renamed
from frcnn.weights.loading import load_model
from frcnn.weights.overrides import Overrides

NAMES = ["RBC", "white cell", "Plättchen"]


def each(pattern, first=0):
    return "".join(pattern.format(id=id_, name=name) for id_, name in enumerate(NAMES, first))


def served(labels, count=3):
    """The names that a model with `count` slots would be given."""
    classes = renamed(default_classes(count, 1), read_labels(labels))
    return [category.name if category else "N/A" for category in classes]


def saved(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return str(path)


FILES = [
    ("labels.txt", each("{name}\n")),
    ("labels.txt", "__background__\r\n" + each(" {name} \r\n\r\n")),
    ("labels.txt", "__ignore__\n_background_\n" + each("{name}\n")),
    ("labels.txt", "# My classes\n???\n" + each("{name}\r")),
    ("labels.txt", unicodedata.normalize("NFD", each("{name}\n")).replace(" ", "\xa0")),
    ("labels.txt", each("{id}  {name}\n")),
    ("labels.txt", each("{id}: '{name}'\n", 1)),
    ("labels.txt", "id\tname\n" + each("{id}\t{name}\n")),
    ("labels.txt", "2 white cell\n0 background\n3 Plättchen\n1 RBC"),
    ("labels.txt", ", ".join(NAMES)),
    ("obj.names", each("{name}\n") + "background"),
    ("labels.csv", ",".join(NAMES)),
    ("labels.csv", "Class\n" + each("{name}\n")),
    ("labels.csv", each("{id},{name}\n", 1)),
    ("labels.csv", each('"{name}";{id};\n')),
    ("labels.csv", "sep=;\nMy classes\n\nColour;Name;ID\n" + each("red;{name};{id}\n") + ";;\n"),
    ("labels.csv", "label,class_name\n2,Plättchen\n0,RBC\n1,white cell"),
    ("labels.tsv", "\tname\n" + each("{id}.0\t{name}\n")),
    ("labels.json", json.dumps(NAMES)),
    ("labels.json", json.dumps({"3": NAMES[2], "1": NAMES[0], "2": NAMES[1]})),
    ("labels.json", json.dumps({NAMES[2]: 2, NAMES[0]: 0, NAMES[1]: 1})),
    ("config.json", json.dumps({"id2label": dict(enumerate(NAMES)), "dropout": 0.1})),
    ("coco.json", json.dumps({"categories": [{"id": i, "name": NAMES[i]} for i in (2, 0, 1)]})),
    ("labels.yaml", each("- {name}\n")),
    ("MAP.YAML", each("{id}: {name}\n")),
    ("data.yaml", f"train: images/train\nnc: 3\nnames: {NAMES}"),
    ("data.yml", "names:\n" + each("  {id}: {name}\n")),
    ("map.pbtxt", each("item {{\n name: '/m/{id}'\n id: {id}\n display_name: \"{name}\"\n}}\n", 1)),
]


@pytest.mark.parametrize(("name", "text"), FILES)
def test_label_files_as_other_tools_write_them(tmp_path, name, text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert served(saved(tmp_path / name, text, encoding)) == NAMES


def test_a_label_file_names_a_checkpoints_classes(checkpoint, tmp_path):
    labels = saved(tmp_path / "labels.txt", each("{id} {name}\n"))
    model = load_model(checkpoint, Overrides(labels=labels))
    assert [(c.id, c.name) for c in model.spec.classes] == list(enumerate(NAMES, 1))


@pytest.mark.parametrize(
    "names",
    [
        ["0", "1", "2"],
        ["20 mph", "30 mph", "stop"],
        ["10 euro", "20 euro", "50 cent"],
        ["1 star", "2 stars", "3 stars"],
        ["1 cent", "2 cent", "1 euro"],
        ["#", "no", "null"],
        ["nut, hex", "bolt; long", "washer"],
        ["cat", "label", "background"],
    ],
)
@pytest.mark.parametrize("file", ["labels.txt", "labels.csv"])
def test_names_that_look_like_something_else_are_kept(tmp_path, names, file):
    assert served(saved(tmp_path / file, "\n".join(names))) == names


def test_cocos_ids_suit_a_model_with_or_without_their_gaps(tmp_path):
    assert FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"][1:] == COCO_90
    text = "".join(f"{id_} {name}\n" for id_, name in enumerate(COCO_90) if name != "N/A")
    labels = saved(tmp_path / "coco_labels.txt", text)
    assert (served(labels, 90), served(labels, 80)) == (COCO_90, COCO_80)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("labels.txt", "0 a\n1 b\n3 c", "gaps, first at 2"),
        ("labels.txt", "0 a\n1\n2 c", "has no name"),
        ("labels.txt", "a\n\x1b[1mb\nc", "control character"),
        ("labels.txt", "", "no class names"),
        ("labels.csv", "id,name\n1,a\n1,b\n2,c", "same id"),
        ("labels.csv", "a,x\nb,y\nc,z", "header row"),
        ("labels.csv", "0,\n1,\n2,", "names beside them is empty"),
        ("labels.csv", "id,name\n1,nut, hex\n2,b\n3,c", "Put quotes"),
        ("labels.json", '["a", "b", "c",]', "not valid JSON"),
        ("labels.json", '["a", null, "b", "c"]', "has no name"),
        ("data.yaml", "nc: 4\nnames: [a, b, c]", "nc: 4"),
        ("data.yaml", "train: images\nnc: 3", "no list called `names`"),
    ],
)
def test_a_doubtful_label_file_is_refused_with_the_cause(tmp_path, name, text, message):
    with pytest.raises(ModelError, match=message):
        served(saved(tmp_path / name, text))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Plättchen", "cp1252"), ("кот", "cp1251"), ("汽车", "gbk"), ("cat", "utf-16-le")],
)
def test_an_encoding_is_never_guessed(tmp_path, text, encoding):
    with pytest.raises(ModelError, match="Save it as UTF-8"):
        served(saved(tmp_path / "labels.txt", text, encoding), 1)


@given(
    st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_any_unicode_text_is_read_as_written(tmp_path_factory, text, encoding):
    saved(path := tmp_path_factory.getbasetemp() / "any.txt", text, encoding)
    assert read_text(path) == text


@pytest.mark.parametrize("typo", ["labels.txt", "mine.tx", "mine.ymal", "model/names", "labels"])
def test_a_mistyped_file_name_does_not_become_a_class(tmp_path, monkeypatch, typo):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ModelError, match="no label file"):
        served(typo, 1)


@pytest.mark.parametrize("name", ["cat", "E.coli", "St. Bernard", "car/van,"])
def test_one_class_can_be_named_on_the_command_line(name):
    assert served(name, 1) == [name.rstrip(",")]


@pytest.mark.parametrize(
    ("labels", "count"), [("a,b", 2), ("a,b,c,d", 4), ("__background__,a,b", 2)]
)
def test_a_label_list_of_the_wrong_length_gives_both_counts(labels, count):
    with pytest.raises(ModelError, match=f"{count} labels, but the model has 3 classes"):
        served(labels)


def test_names_match_across_case_spacing_and_vocs_words():
    assert len(set(match_names(VOC, COCO_80).values())) == 20
    assert match_names(["Traffic_Light", "sofa", "a", "1-2"], [*COCO_80, "A", "12"]) == {
        "Traffic_Light": "traffic light",
        "sofa": "couch",
    }
    assert match_names(["sofa", "couch"], ["couch"]) == {"couch": "couch"}
