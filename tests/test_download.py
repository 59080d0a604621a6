"""Downloads: verified, atomic, and fetched again when damaged."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import frcnn
from frcnn.weights.download import Download

pytestmark = pytest.mark.usefixtures("empty_cache")

CONTENT = bytes(range(256)) * 1000


DIGEST = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def url(tmp_path):
    (tmp_path / "weights.bin").write_bytes(CONTENT)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/weights.bin"
        server.shutdown()


def test_a_download_shows_progress_and_is_cached_and_repaired(url, tmp_path, capsys):
    download = Download(url, DIGEST[:8], "weights.bin")
    assert download.fetch().read_bytes() == CONTENT
    assert "100%" in capsys.readouterr().err
    download.path.write_bytes(CONTENT[:5])
    assert download.fetch().read_bytes() == CONTENT
    (tmp_path / "weights.bin").unlink()
    assert download.fetch().read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("suffix", "digest", "message"), [("", "0" * 8, "SHA-256"), ("x", DIGEST, "save it as")]
)
def test_a_failed_download_leaves_nothing(url, suffix, digest, message):
    download = Download(url + suffix, digest, "weights.bin")
    with pytest.raises(frcnn.ModelError, match=message):
        download.fetch()
    assert list(download.path.parent.iterdir()) == []
