"""The web page, in Chromium."""

import shutil

import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect, sync_playwright

from tests.servers import in_thread
from tests.support import encoded


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda r: "//127.0.0.1:" in r.url or problems.append(r.url))
        yield page
        assert problems == []


def blue_patch(form):
    """Stored on its side. Upright it is 200×400, with a patch centred at (75, 325)."""
    image, exif = Image.new("RGB", (200, 400)), Image.Exif()
    ImageDraw.Draw(image).rectangle((50, 300, 100, 350), "blue")
    exif[274] = 6
    return encoded(image.transpose(Image.ROTATE_90), form, exif=exif)


@pytest.mark.parametrize("form", ["JPEG", "TIFF", "WEBP", "PNG", "AVIF"])
def test_a_rotated_photograph_and_a_label_with_html_on_a_phone(page, stages, form, tmp_path):
    page.set_viewport_size({"width": 360, "height": 740})
    with in_thread(stages.detector) as client:
        page.goto(str(client.base_url))
        page.set_input_files(
            "#file", {"name": "it's <i>", "mimeType": "", "buffer": blue_patch(form)}
        )
        expect(page.locator(".detection")).to_contain_text("<b>blue</b>")
        expect(page.locator("#photo")).not_to_have_js_property("naturalWidth", 0)
        page.screenshot(path=tmp_path / "page.png")
        box = page.locator(".detection").bounding_box()
        with Image.open(tmp_path / "page.png") as shot:
            centre = shot.getpixel((box["x"] + box["width"] / 2, box["y"] + box["height"] / 2))
        assert centre[:3] == pytest.approx((0, 0, 255), abs=20)
        assert page.locator("b, i").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        expect(page.locator("#curl")).to_contain_text(r"'@it'\''s <i>'")


def test_the_keyboard_and_an_api_key_are_enough(page, detector):
    with in_thread(detector, api_key="sesame") as client:
        page.goto(str(client.base_url))
        expect(page.locator("#status")).to_contain_text("API key")
        for key in ("Tab", "Tab", *"sesame", "Tab"):
            page.keyboard.press(key)
        expect(page.locator("#model")).to_contain_text("resnet50-lite")
        for key in ("Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#status")).to_contain_text("found in 600×400")
        for key in ("Tab", "Home", "Tab", *"spoon", "Tab", "Space"):
            page.keyboard.press(key)
        expect(page.locator("#curl")).to_contain_text("threshold=0.05&labels=spoon&proposals=true")
        expect(page.locator("#boxes div:not(.detection)").nth(100)).to_be_attached()
        assert {text.split()[0] for text in page.locator(".detection").all_inner_texts()} == {
            "spoon"
        }
        expect(page.locator("#timings")).to_contain_text("trunk")
        assert "sesame" not in page.locator("#curl").inner_text()


@pytest.mark.parametrize(
    "event", ["DragEvent('drop', {dataTransfer: d})", "ClipboardEvent('paste', {clipboardData: d})"]
)
def test_dropping_and_pasting(page, stages, event):
    with in_thread(stages.detector) as client:
        page.goto(str(client.base_url))
        page.evaluate(
            f"""bytes => {{
                const d = new DataTransfer();
                d.items.add(new File([new Uint8Array(bytes)], "image.jpg"));
                document.dispatchEvent(new {event});
            }}""",
            list(blue_patch("JPEG")),
        )
        expect(page.locator("#status")).to_have_text("1 found in 200×400")
