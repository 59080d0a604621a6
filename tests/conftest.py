import lzma
import os

import pytest
import torch
from hypothesis import settings

import frcnn
from tests.references.torchvision_models import build
from tests.servers import DummyStages, in_thread
from tests.support import FORMATS, ROOT

if "PYTEST_XDIST_WORKER" in os.environ:
    # The test processes divide the cores among them. joblib counts them for us by this variable.
    share = max(1, os.cpu_count() // int(os.environ["PYTEST_XDIST_WORKER_COUNT"]))
    os.environ["LOKY_MAX_CPU_COUNT"] = str(share)
    torch.set_num_threads(share)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Test data from outside the project. CI must have it."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("FRCNN_TESTS_NEED_DATA") else pytest.skip)(
            "the test data is not in ../shared/data"
        )
    return folder


@pytest.fixture(scope="session")
def detector():
    """The built-in model on the default CPU path, or in the precision of FRCNN_TESTS_PRECISION."""
    precision = os.environ.get("FRCNN_TESTS_PRECISION", "auto")
    return frcnn.load("resnet50-lite", device="cpu", precision=precision)


@pytest.fixture
def released(tmp_path):
    """Unpacks the example of a format version, and gives its path."""

    def unpack(version):
        path = tmp_path / f"version-{version}.safetensors"
        path.write_bytes(lzma.decompress((FORMATS / f"{path.name}.xz").read_bytes()))
        return path

    return unpack


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FRCNN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def state():
    """A seeded torchvision MobileNet with three classes, for tests that are not about accuracy."""
    return dict(build("fasterrcnn_mobilenet_v3_large_320_fpn", num_classes=4).state_dict())


@pytest.fixture(scope="session")
def checkpoint(state, tmp_path_factory):
    torch.save(state, path := tmp_path_factory.mktemp("checkpoint") / "mine.pth")
    return path


@pytest.fixture(scope="session")
def client(detector):
    """The built-in model, served with default settings."""
    with in_thread(detector) as client:
        yield client


@pytest.fixture
def stages():
    return DummyStages()
