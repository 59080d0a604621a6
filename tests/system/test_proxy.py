"""The page and the API docs in Chromium, behind nginx and under a path prefix."""

import re
import shutil
import socket
import subprocess

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.servers import in_thread, until
from tests.support import encoded

RED = {
    "name": "red.png",
    "mimeType": "image/png",
    "buffer": encoded(Image.new("RGB", (99, 99), "red")),
}
# The location is the one that docs/operations.md gives. Every other path is a 404.
NGINX = """
daemon off; master_process off; pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
    uwsgi_temp_path t; scgi_temp_path t;
    server {
        listen 127.0.0.1:PORT;
        location / { return 404; }
        location /vision/ {
            proxy_pass UPSTREAM/;
            client_max_body_size 64m;
        }
    }
}
"""


@pytest.fixture
def prefixed(stages, tmp_path):
    """The service's address behind the proxy."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with in_thread(stages.detector) as client:
        upstream = str(client.base_url).rstrip("/")
        config = tmp_path / "nginx.conf"
        config.write_text(NGINX.replace("PORT", str(port)).replace("UPSTREAM", upstream))
        nginx = shutil.which("nginx") or "/usr/sbin/nginx"
        with subprocess.Popen([nginx, "-p", tmp_path, "-c", config, "-e", "stderr"]) as proxy:
            try:
                until((tmp_path / "nginx.pid").exists)
                yield f"http://127.0.0.1:{port}/vision/"
            finally:
                proxy.terminate()


def test_the_page_and_the_api_docs_detect_under_a_prefix(prefixed):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requested = []
        page.on("request", lambda request: requested.append(request.url))

        def detection():
            return page.expect_response(re.compile(r"/vision/detect\b"))

        page.goto(prefixed.rstrip("/"), wait_until="networkidle")
        with detection() as from_page:
            page.set_input_files("input[type=file]", RED)
        assert from_page.value.status == 200
        expect(page.get_by_role("listitem").first).to_contain_text("red")

        page.goto(f"{prefixed}docs")
        operation = page.locator("#operations-detection-detect")
        operation.locator(".opblock-summary-control").click()
        operation.get_by_role("button", name="Try it out").click()
        operation.locator("input[type=file]").set_input_files(RED)
        with detection() as from_docs:
            operation.get_by_role("button", name="Execute").click()
        assert from_docs.value.json()["detections"][0]["label"] == "red"
        expect(operation.locator(".live-responses-table")).to_contain_text('"red"')

    elsewhere = [url for url in requested[1:] if not url.startswith((prefixed, "blob:", "data:"))]
    assert elsewhere == []
