"""Images, actions and checks for the tests of the web page."""

import json
import os
import re
import subprocess
from itertools import combinations

from PIL import Image, ImageDraw
from playwright.sync_api import expect

from tests.support import encoded

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
DETECT, DRAW = re.compile(r"/detect\?"), re.compile(r"/draw\?")
XMP_TURNED = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="6"/>
</rdf:RDF></x:xmpmeta>"""


def blue_patch(form="PNG", turned_in="exif"):
    """Stored on its side. Upright it is 200×400, with a patch centred at (75, 325)."""
    image, exif = Image.new("RGB", (200, 400)), Image.Exif()
    ImageDraw.Draw(image).rectangle((50, 300, 100, 350), "blue")
    exif[274] = 6
    metadata = {"exif": exif} if turned_in == "exif" else {"xmp": XMP_TURNED}
    return encoded(image.transpose(Image.ROTATE_90), form, **metadata)


def plain(colour):
    return encoded(Image.new("RGB", (600, 400), colour))


def choose(page, data, name="image.png"):
    page.set_input_files("#file", {"name": name, "mimeType": "", "buffer": data})


def search(page, data, name="image.png"):
    choose(page, data, name)
    expect(page.locator("#status")).to_contain_text("found in", timeout=60_000)


def answer_with(page, detections, proposals=()):
    """Have `/detect` find some (label, score, corners) in a 600×400 image."""

    def box(corners):
        return dict(zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True))

    result = {
        "model": "dummy",
        "image": {"width": 600, "height": 400},
        "detections": [
            {"label": label, "class_id": 1, "score": score, "box": box(corners)}
            for label, score, corners in detections
        ],
        "truncated": False,
        "proposals": [{"score": 1, "box": box(corners)} for corners in proposals],
    }
    page.route(DETECT, lambda route: route.fulfill(json=result))


def hold_next(page, url, action):
    """Do something, and return the request that it makes, unanswered."""
    held = []
    page.route(url, lambda route: held.append(route), times=1)
    with page.expect_request(url):
        action()
    while not held:
        page.wait_for_timeout(10)
    return held[0]


def shown_json(page):
    return json.loads(page.locator("#json").text_content())


def run_curl_line(page, folder, **variables):
    line, env = page.locator("#curl").text_content(), os.environ | {"no_proxy": "*"} | variables
    done = subprocess.run(["sh", "-c", line], cwd=folder, env=env, capture_output=True, check=True)
    return json.loads(done.stdout)


def expect_no_answer(page):
    expect(page.locator("#report")).to_be_hidden()
    assert page.locator(".detection, .row, #timings dt").count() == 0
    assert page.locator("#curl, #json").all_text_contents() == ["", ""]


def expect_only_an_error(page, words):
    expect(page.locator("#error")).to_be_visible()
    expect(page.locator("#error")).to_contain_text(words)
    expect(page.locator("#photo")).to_be_hidden()
    expect(page.locator("#progress")).to_be_hidden()
    expect_no_answer(page)


def overlap(a, b, slack=0.1):
    across = min(a["right"], b["right"]) - max(a["left"], b["left"])
    return across > slack and min(a["bottom"], b["bottom"]) - max(a["top"], b["top"]) > slack


def assert_readable(page):
    """Labels are whole, inside the picture, and off each other and small objects. Counts them."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def rectangles(selector):
        script = "nodes => nodes.map(node => node.getBoundingClientRect().toJSON())"
        return page.locator(f"{selector} >> visible=true").evaluate_all(script)

    [picture], labels = rectangles("#photo"), rectangles(".tag, .number")
    small = [box for box in rectangles(".detection") if box["width"] * box["height"] < 60**2]
    for label in labels:
        assert picture["left"] - 0.1 <= label["left"] < label["right"] <= picture["right"] + 0.1
        assert picture["top"] - 0.1 <= label["top"] < label["bottom"] <= picture["bottom"] + 0.1
        assert not any(overlap(label, box) for box in small)
    assert not any(overlap(a, b) for a, b in combinations(labels, 2))
    cut = "nodes => nodes.filter(node => node.scrollWidth > node.clientWidth).length"
    assert page.locator(".name").evaluate_all(cut) == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    return len(labels)
