"""Downloads: verified, atomic, resumed, and fetched again when damaged."""

import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from frcnn import ModelError
from frcnn.model.cache import replacing
from frcnn.weights import download as downloads
from frcnn.weights import transfer
from frcnn.weights.download import Download

pytestmark = pytest.mark.usefixtures("empty_cache")
CONTENT = bytes(range(251)) * 1000
DIGEST = hashlib.sha256(CONTENT).hexdigest()
CUT_AFTER = 30_000


class Handler(BaseHTTPRequestHandler):
    """Answers as the server's script says: with a status, or by cutting or ignoring the range."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Range"]))
        step = self.server.script.pop(0) if self.server.script else "whole"
        start = int((self.headers["Range"] or "0").strip("bytes=-")) if step != "no ranges" else 0
        if start >= len(CONTENT):
            step = 416
        body = b"" if isinstance(step, int) else CONTENT[start:]
        self.send_response(step if isinstance(step, int) else 206 if start else 200)
        self.send_header("Content-Length", len(body))
        if step == 429:
            self.send_header("Retry-After", 7)
        self.end_headers()
        self.wfile.write(body[:CUT_AFTER] if step == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.requests, server.pauses = [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(transfer, "sleep", server.pauses.append)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def download(server):
    return Download(f"{server.url}/weights.bin", DIGEST[:8], "weights.bin")


def abandon(path, content):
    """Leave a scratch file for `path`, as a killed process does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name(f".{path.name}.{'0' * 32}.part").write_bytes(content)


def test_a_download_shows_progress_and_is_cached_and_repaired(download, server, capsys):
    assert download.fetch().read_bytes() == CONTENT
    assert "100%" in capsys.readouterr().err
    for damaged in (CONTENT[:5], CONTENT[::-1]):
        download.path.write_bytes(damaged)
        assert download.fetch().read_bytes() == CONTENT
    assert download.fetch().read_bytes() == CONTENT
    assert len(server.requests) == 3


def test_a_file_saved_by_hand_is_hashed_once_and_again_when_it_changes(
    download, server, monkeypatch
):
    hashed, sha256_of = [], downloads.sha256_of
    monkeypatch.setattr(downloads, "sha256_of", lambda path: hashed.append(path) or sha256_of(path))
    abandon(download.path, b"half")
    download.path.write_bytes(CONTENT)
    os.utime(download.path, (1e9, 1e9))
    assert download.fetch() == download.fetch()
    assert (len(hashed), server.requests) == (1, [])
    assert not list(download.path.parent.glob("*.part"))

    (other := download.path.with_name("other")).write_bytes(CONTENT[::-1])
    os.utime(other, (1e9, 1e9))
    other.replace(download.path)
    assert download.fetch().read_bytes() == download.fetch().read_bytes() == CONTENT
    assert len(hashed) == 3


def test_a_busy_server_is_tried_again_and_a_cut_download_resumes(download, server):
    server.script += [429, 503, *["cut"] * 7]
    assert download.fetch().read_bytes() == CONTENT
    resumed = [f"bytes={CUT_AFTER * count}-" for count in range(1, 8)]
    assert [range_ for _, range_ in server.requests] == [None] * 3 + resumed
    assert server.pauses[:3] == [7, 1, 0.5]


def test_a_server_without_ranges_starts_again(download, server):
    server.script += ["cut", "no ranges"]
    assert download.fetch().read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("left", "requests"),
    [(CONTENT[:99], 1), (CONTENT, 1), (b"wrong", 2)],
    ids=["begun", "whole", "damaged"],
)
def test_a_killed_download_is_taken_up(download, server, left, requests):
    abandon(download.path, left)
    assert download.fetch().read_bytes() == CONTENT
    assert (server.requests[0][1], len(server.requests)) == (f"bytes={len(left)}-", requests)
    assert not list(download.path.parent.glob("*.part"))


@pytest.mark.parametrize(
    ("script", "digest", "message"),
    [(["whole"], "0" * 8, "SHA-256"), ([404], DIGEST, "save it as"), ([500] * 6, DIGEST, "500")],
)
def test_a_failed_download_leaves_nothing(server, script, digest, message):
    server.script += script
    download = Download(server.url, digest, "weights.bin")
    with pytest.raises(ModelError, match=message):
        download.fetch()
    assert (list(download.path.parent.iterdir()), len(server.requests)) == ([], len(script))


def test_hf_endpoint_stands_in_for_the_hub(server, monkeypatch):
    monkeypatch.setattr(downloads, "HUGGING_FACE", f"{server.url}/hub")
    monkeypatch.setenv("HF_ENDPOINT", f"{server.url}/mirror/")
    Download(f"{server.url}/hub/a/b", DIGEST, "first").fetch()
    Download(f"{server.url}/elsewhere", DIGEST, "second").fetch()
    assert [path for path, _ in server.requests] == ["/mirror/a/b", "/elsewhere"]


def test_a_proxy_is_used(download, server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    assert download.fetch().read_bytes() == CONTENT
    assert server.requests == [(download.url, None)]  # Only a proxy is sent the whole URL.


@pytest.mark.parametrize("proxy", ["htp://me:secret@127.0.0.1", "http://me:secret@127.0.0.1:port"])
def test_a_bad_proxy_setting_is_one_line_without_its_password(download, monkeypatch, proxy):
    monkeypatch.setenv("HTTP_PROXY", proxy)
    with pytest.raises(ModelError, match="proxy setting in HTTP_PROXY") as caught:
        download.fetch()
    assert "\n" not in str(caught.value)
    assert "secret" not in str(caught.value)


def test_only_the_scratch_files_of_dead_writers_are_removed(tmp_path):
    abandon(tmp_path / "gone", b"half")
    (tmp_path / ".theirs.part").touch()
    with replacing(tmp_path / "a") as slow:
        slow.write_text("slow")
        with replacing(tmp_path / "a", resume=True) as quick:
            assert quick.read_text() == ""
    assert {path.name for path in tmp_path.iterdir()} == {"a", ".theirs.part"}
    assert (tmp_path / "a").read_text() == "slow"
