"""The web page, in Chromium."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.servers import DummyStages, in_thread
from tests.support import encoded
from tests.system.page_support import (
    DESKTOP,
    DETECT,
    DRAW,
    PHONE,
    answer_with,
    assert_readable,
    blue_patch,
    choose,
    expect_no_answer,
    expect_only_an_error,
    hold_next,
    plain,
    run_curl_line,
    search,
    shown_json,
)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def blank(browser):
    """A new tab, which must throw nothing, break no policy, and stay on this machine."""
    page, problems = browser.new_page(viewport=DESKTOP), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda m: "Content Security Policy" in m.text and problems.append(m.text))
    page.on("request", lambda r: "//127.0.0.1:" in r.url or problems.append(r.url))
    yield page
    page.close()
    assert problems == []


@pytest.fixture(scope="module")
def dummy_url():
    with in_thread(DummyStages().detector) as client:
        yield str(client.base_url)


@pytest.fixture
def page(dummy_url, blank):
    """The page of a server with dummy stages."""
    blank.goto(dummy_url)
    expect(blank.locator("#model")).to_have_value("dummy")
    return blank


def test_every_detection_in_20_photographs_can_be_read(blank, client, shared):
    blank.goto(str(client.base_url))
    photographs, total = sorted((shared / "coco/test").glob("*.jpg"))[::15], 0
    assert len(photographs) == 20
    for path in photographs:
        search(blank, path.read_bytes())
        detections = shown_json(blank)["detections"]
        assert blank.locator(".row .name").all_inner_texts() == [d["label"] for d in detections]
        for size in (PHONE, DESKTOP):
            blank.set_viewport_size(size)
            assert assert_readable(blank) == len(detections), (path.name, size)
        total += len(detections)
    assert total > 100


def test_in_a_crowd_numbers_stand_in_and_the_list_reveals_the_label(page):
    page.set_viewport_size(PHONE)
    corners = [(x, y, x + 10, y + 10) for y in range(150, 250, 20) for x in range(0, 600, 20)]
    answer_with(page, [("red", 0.9, box) for box in corners])
    search(page, plain("grey"))
    assert assert_readable(page) > 30
    expect(page.locator(".number").first).to_be_visible()
    expect(page.locator(".row")).to_have_count(150)
    expect(page.locator("#curl")).to_contain_text("max_detections=1000")
    page.locator(".row").last.click()
    expect(page.locator(".detection.crowded.active .tag")).to_be_visible()


@pytest.mark.parametrize(
    ("form", "turned_in"),
    [("JPEG", "xmp"), *((form, "exif") for form in ("JPEG", "TIFF", "WEBP", "PNG", "AVIF"))],
)
def test_a_rotated_photograph_lies_under_its_box(page, form, turned_in):
    page.set_viewport_size(PHONE)
    search(page, blue_patch(form, turned_in))
    expect(page.locator("#status")).to_have_text("1 found in 200×400")
    box = page.locator(".detection").bounding_box()
    centre = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    shot = Image.open(io.BytesIO(page.screenshot()))
    assert shot.getpixel(centre)[:3] == pytest.approx((0, 0, 255), abs=20)


@pytest.mark.parametrize("colour", ["white", "black"])
def test_proposals_show_on_any_background(page, colour):
    answer_with(page, [], proposals=[(100, 100, 300, 300)])
    search(page, plain(colour))
    page.check("#proposals")
    shot = Image.open(io.BytesIO(page.locator("#photo").screenshot())).convert("L")
    assert np.ptp(np.asarray(shot)[5:-5, 5:-5]) >= 50


@pytest.mark.parametrize("name", ['it\'s <i>$(touch x) `a`;"b".png', "-"])
def test_names_stay_text_and_the_curl_line_gives_the_json_shown(page, name, tmp_path):
    (tmp_path / name).write_bytes(blue_patch())
    search(page, blue_patch(), name)
    page.select_option("#label", "<b>blue</b>")
    page.check("#proposals")
    expect(page.locator(".detection")).to_contain_text("<b>blue</b>")
    expect(page.locator("#file-name")).to_have_text(name)
    assert page.locator("b, i").count() == 0
    assert run_curl_line(page, tmp_path) == shown_json(page)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_the_filters_need_no_upload_and_give_what_the_service_would(blank, client, tmp_path):
    """The sample's curl line is run as shown, in an empty folder."""
    blank.goto(str(client.base_url))
    blank.click("#sample")
    expect(blank.locator("#status")).to_contain_text("found in 600×400", timeout=60_000)
    expect(blank.locator("#timings")).to_contain_text("trunk")
    requests, counts = [], set()
    blank.on("request", lambda request: requests.append(request.url))
    for threshold, label in (("0.9", ""), ("0.05", ""), ("0.05", "spoon")):
        blank.fill("#threshold", threshold)
        blank.select_option("#label", label)
        ours, theirs = shown_json(blank), run_curl_line(blank, tmp_path)
        assert ours == theirs
        assert blank.locator(".detection").count() == len(theirs["detections"]) > 0
        counts.add(len(theirs["detections"]))
    assert len(counts) > 1
    assert requests == []


def test_rows_and_boxes_are_tied_by_pointer_and_keyboard(page):
    answer_with(page, [("red", 0.9, (50, 50, 550, 350)), ("green", 0.8, (200, 150, 300, 250))])
    search(page, plain("grey"))

    def expect_picked(label):
        expect(page.locator(".active .name")).to_have_text([label, label])

    page.hover(".row:has-text('red')")
    expect_picked("red")
    page.hover(".detection:has-text('green')", force=True)
    expect_picked("green")
    page.mouse.move(0, 0)
    expect(page.locator(".active")).to_have_count(0)
    page.focus("#proposals")
    for key, label in (("Tab", "red"), ("ArrowDown", "green"), ("Home", "red")):
        page.keyboard.press(key)
        expect_picked(label)
    page.keyboard.press("Tab")
    expect(page.locator(".active")).to_have_count(0)


def test_the_model_picker_and_the_tile_control(page):
    runtime = {"device": "cpu", "engine": "torch", "precision": "fp32"}
    models = {
        "default": None,
        "models": [
            {"name": "birds", "labels": ["owl"], **runtime},
            {"name": "cars & <i>vans", "labels": ["van", "car"], **runtime},
        ],
        "failures": [{"name": "boats", "detail": "the file is <b>cut off"}],
    }
    page.route("**/models", lambda route: route.fulfill(json=models))
    picture = encoded(Image.new("RGB", (600, 400)), "JPEG")
    page.route(DRAW, lambda route: route.fulfill(body=picture, content_type="image/jpeg"))
    answer_with(page, [])
    search(page, picture)
    expect(page.locator("#curl")).to_contain_text("model=birds")
    expect(page.locator("#failures")).to_contain_text("boats was not loaded: the file is <b>cut")
    page.select_option("#label", "owl")

    query = "model=cars+%26+%3Ci%3Evans&tile=640&"
    with page.expect_request(lambda request: f"/detect?{query}" in request.url):
        page.select_option("#model", "cars & <i>vans")
        page.select_option("#tile", "640")
    expect(page.locator("#curl")).to_contain_text(f"{query}score_threshold=0.5'")
    expect(page.locator("#label option")).to_have_text(["All classes", "car", "van"])


def test_the_chosen_one_of_several_models_answers(blank, tmp_path):
    first, second = DummyStages().detector, DummyStages().detector
    second.name = "zoo & farm"
    with in_thread([first, second]) as client:
        blank.goto(str(client.base_url))
        blank.click("#sample")
        expect(blank.locator("#json")).to_contain_text('"model": "dummy"')
        blank.select_option("#model", "zoo & farm")
        expect(blank.locator("#json")).to_contain_text('"model": "zoo & farm"')
        assert run_curl_line(blank, tmp_path) == shown_json(blank)


def test_an_error_leaves_nothing_of_the_last_image(page):
    search(page, blue_patch())
    choose(page, b"some text", "notes.txt")
    expect_only_an_error(page, "not an image")
    page.fill("#threshold", "0.3")
    expect_only_an_error(page, "not an image")


def test_moving_the_threshold_while_an_image_loads_draws_nothing(page):
    search(page, plain("red"))
    held = hold_next(page, DRAW, lambda: choose(page, blue_patch()))
    page.fill("#threshold", "0.3")
    expect(page.locator("#progress")).to_be_visible()
    expect(page.locator("#photo")).to_be_hidden()
    expect_no_answer(page)
    held.continue_()
    expect(page.locator("#status")).to_have_text("1 found in 200×400")
    expect(page.locator("#photo")).to_have_js_property("naturalWidth", 200)
    expect(page.locator("#curl")).to_contain_text("score_threshold=0.3")


@pytest.mark.parametrize("url", [DRAW, DETECT], ids=["draw", "detect"])
def test_an_earlier_answer_never_replaces_a_later_error(page, url):
    held = hold_next(page, url, lambda: choose(page, blue_patch()))
    with page.expect_event("requestfailed", lambda request: request.url == held.request.url):
        choose(page, b"some text", "notes.txt")
    expect_only_an_error(page, "not an image")
    held.continue_()
    expect_only_an_error(page, "not an image")


def test_choosing_the_same_file_again_searches_it_again(page, tmp_path):
    path = tmp_path / "camera.png"
    for data, size in ((blue_patch(), "200×400"), (plain("red"), "600×400")):
        path.write_bytes(data)
        page.set_input_files("#file", path)
        expect(page.locator("#status")).to_contain_text(size)
        assert page.input_value("#file") == ""  # A real picker is silent if the value is the same.
    path.unlink()
    page.select_option("#tile", "256")
    expect_only_an_error(page, "The file cannot be read")


def test_after_back_the_threshold_and_its_text_agree(page):
    page.fill("#threshold", "0.8")
    page.goto(f"{page.url}healthz")
    page.go_back()
    expect(page.locator("#model")).to_have_value("dummy")
    expect(page.locator("#threshold-value")).to_have_text(
        f"{float(page.input_value('#threshold')):.2f}"
    )


def test_a_stopped_server_is_named(blank, stages):
    with in_thread(stages.detector) as client:
        blank.goto(str(client.base_url))
        search(blank, blue_patch())
    blank.select_option("#tile", "256")
    expect_only_an_error(blank, "The server cannot be reached")
    blank.click("#sample")
    expect(blank.locator("#file-name")).to_have_text("sample.jpg")
    expect_only_an_error(blank, "The server cannot be reached")


@pytest.mark.parametrize(
    ("status", "words"),
    [(502, "A proxy answered in its place, with HTTP 502"), (200, "proxy"), (413, "too large")],
)
def test_a_proxys_html_is_explained_and_can_be_retried(page, status, words):
    html = {"status": status, "content_type": "text/html", "body": "<h1>nginx</h1>"}
    page.route(DETECT, lambda route: route.fulfill(**html), times=1)
    choose(page, blue_patch())
    expect_only_an_error(page, words)
    page.click("#retry")
    expect(page.locator("#status")).to_have_text("1 found in 200×400")
    expect(page.locator("#error")).to_be_hidden()


def test_a_server_with_a_key_asks_for_it_and_the_keyboard_is_enough(blank, stages, tmp_path):
    with in_thread(stages.detector, api_key="sesame") as client:
        blank.goto(str(client.base_url))
        expect(blank.locator("#key")).to_be_focused()
        expect(blank.locator("[role=alert] >> visible=true")).to_have_count(0)
        for wrong in ("barley", "ключ"):
            blank.keyboard.type(f"{wrong}\n")
            expect(blank.locator("#bad-key")).to_be_visible()
            expect(blank.locator("#key")).to_be_focused()
        blank.keyboard.type("sesame\n")
        expect(blank.locator("#model")).to_have_value("dummy")
        blank.keyboard.press("Tab")
        blank.keyboard.press("Enter")
        expect(blank.locator("#status")).to_contain_text("found in 600×400")
        assert "sesame" not in blank.locator("#curl").text_content()
        assert run_curl_line(blank, tmp_path, FRCNN_API_KEY="sesame") == shown_json(blank)


@pytest.mark.parametrize(
    "event", ["DragEvent('drop', {dataTransfer: d})", "ClipboardEvent('paste', {clipboardData: d})"]
)
def test_dropping_and_pasting(page, event):
    page.evaluate(
        f"""bytes => {{
            const d = new DataTransfer();
            d.items.add(new File([new Uint8Array(bytes)], "image.jpg"));
            document.dispatchEvent(new {event});
        }}""",
        list(blue_patch("JPEG")),
    )
    expect(page.locator("#status")).to_have_text("1 found in 200×400")
