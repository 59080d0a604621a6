"""Several models on one server, and reloading them."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from frcnn import ModelError
from frcnn.service.models import ModelSet
from frcnn.service.sources import Sources
from tests.servers import DummyStages, in_thread, until
from tests.support import encoded

RED = encoded(Image.new("RGB", (32, 32), "red"))


def load(path):
    """A model file here holds the word that its model calls red things by, and a full stop."""
    text = path.read_text() if path.is_file() else ""
    if not text.endswith("."):
        raise ModelError(f"cannot load {path}")
    detector = DummyStages().detector
    red, *others = detector.spec.classes
    classes = (red.model_copy(update={"name": text[:-1]}), *others)
    detector.name, detector.spec = path.stem, detector.spec.model_copy(update={"classes": classes})
    return detector


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "models").mkdir()
    files = {"en.pth": "red.", "русский.SAFETENSORS": "красный."}
    strays = {"._en.pth": "", "fr.pth.part": "", "README.md": "", "config.yaml": ""}
    for name, text in (files | strays).items():
        (folder / name).write_text(text)
    return folder


def word(client, **params):
    answer = client.post("/detect", content=RED, params=params).raise_for_status()
    return answer.json()["detections"][0]["label"]


def test_a_request_picks_its_model_on_every_route(folder, caplog):
    caplog.set_level("INFO", "frcnn.access")
    with in_thread(Sources(load, folder=folder)) as client:
        listed = client.get("/models").json()
        assert (listed["default"], listed["failures"]) == (None, [])
        assert [model["name"] for model in listed["models"]] == ["en", "русский"]
        assert client.post("/v1/vision/custom/list").json()["models"] == ["en", "русский"]
        for path in ("/detect", "/hf/object-detection", "/v1/vision/detection"):
            assert "красный" in client.post(f"{path}?model=русский", content=RED).text
            unnamed, unknown = (client.post(path + q, content=RED) for q in ("", "?model=de"))
            assert (unnamed.status_code, unknown.status_code) == (422, 404)
            assert "en, русский" in unnamed.text
        assert "красный" in client.post("/v1/vision/custom/русский", content=RED).text
        assert client.get("/model?model=en").json()["labels"][0] == "red"
        headers = client.post("/draw?model=en", content=RED).headers
        assert headers["x-model"] == "en"
        assert headers["x-model-version"] == listed["models"][0]["version"]
        metrics = client.get("/metrics").text
    assert 'model="русский",route="/v1/vision/custom/{name}",status="200"} 1.0' in metrics
    assert "en" in [getattr(record, "model", None) for record in caplog.records]


@pytest.mark.parametrize("model", ["en", "en.pth", "{folder}/en.pth", "{folder}/../de.v2.pth"])
def test_the_model_flag_names_the_default(folder, model):
    (folder.parent / "de.v2.pth").write_text("rot.")
    models = ModelSet(Sources(load, model.format(folder=folder), folder))
    default = "de.v2" if "de.v2" in model else "en"
    assert models.pick(None).name == default
    assert models.served.keys() == {default, "en", "русский"}


@pytest.mark.parametrize(
    ("name", "text", "cause"), [("de.pth", "ro", "cannot load"), ("en.pt", "red.", "same name")]
)
def test_start_up_fails_unless_every_model_loads(folder, name, text, cause):
    (folder / name).write_text(text)
    with pytest.raises(ModelError, match=cause):
        ModelSet(Sources(load, folder=folder))


def test_a_reload_follows_the_folder_and_frees_old_versions(folder):
    with in_thread(Sources(load, folder=folder), workers=1) as client:
        assert word(client, model="en") == "red"
        old = weakref.ref(client.service.models.served["en"].detector)
        (folder / "en.pth").write_text("crimson.")
        (folder / "русский.SAFETENSORS").rename(folder / "ru.pth")
        client.service.reload()
        assert (word(client, model="en"), word(client, model="ru")) == ("crimson", "красный")
        assert client.post("/detect?model=русский", content=RED).status_code == 404
        assert old() is None


def test_a_bad_file_leaves_the_old_version_serving(folder, caplog):
    def load_while_copying(path):
        detector = load(path)
        if path.read_text() == "half.":
            path.write_text("half and half.")
        return detector

    with in_thread(Sources(load_while_copying, "en", folder), workers=1) as client:
        for change, cause in (
            (lambda file: file.write_text("crim"), "cannot load"),
            (lambda file: file.write_text("half."), "still being copied"),
            (lambda file: file.unlink(), "cannot load"),
            (lambda file: file.parent.rename(folder.with_name("moved")), "not a folder"),
        ):
            caplog.clear()
            change(folder / "en.pth")
            client.service.reload()
            failure = client.get("/models").json()["failures"][0]
            assert (word(client), failure["name"]) == ("red", "en")
            assert cause in failure["detail"]
            assert cause in caplog.text
        folder.with_name("moved").rename(folder)
        (folder / "en.pth").write_text("crimson.")
        client.service.reload()
        assert (word(client), client.get("/models").json()["failures"]) == ("crimson", [])


def test_reloads_under_load_lose_nothing_and_mix_no_versions(folder, monkeypatch):
    monkeypatch.setattr(gc, "collect", lambda: None)  # It would take most of this test's time.
    answers, done = [], []
    with in_thread(Sources(load, "en", folder)) as client, ThreadPoolExecutor(2) as threads:

        def keep_sending():
            while not done:
                answers.append(client.post("/detect", content=RED))

        senders = [threads.submit(keep_sending) for _ in range(2)]
        try:
            for index in range(20):
                (folder / "en.pth").write_text(f"red {index}.")
                client.service.reload()
                until(lambda index=index: any(f'"red {index}"' in a.text for a in answers[-9:]))
        finally:
            done.append(True)
    assert [sender.result() for sender in senders] == [None, None]
    assert {answer.status_code for answer in answers} == {200}
    pairs = {(a.headers["x-model-version"], a.json()["detections"][0]["label"]) for a in answers}
    assert len(pairs) == len(dict(pairs)) == len({label for _, label in pairs}) >= 20
