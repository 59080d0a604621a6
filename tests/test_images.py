"""However a photograph was saved, the network sees what a viewer shows."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from frcnn.model.errors import ImageError, ImageTooLargeError, UnsupportedImageError
from frcnn.model.imaging.decoding import read_picture
from frcnn.model.imaging.folders import find_images
from frcnn.model.imaging.formats import heif
from frcnn.model.imaging.limits import Limits
from frcnn.model.spec import Resize
from tests.support import COFFEE, assert_same_objects, encoded

PHOTO = Image.open(io.BytesIO(COFFEE.read_bytes())).convert("RGB")
LOSSY = {"JPEG": {"quality": 95}, "WEBP": {"quality": 95}, "AVIF": {"quality": 90, "speed": 10}}


def difference(data, expected):
    pixels = np.array(read_picture(data).pixels, float)
    return np.abs(pixels - np.array(expected.convert("RGB"))).mean()


def stored_with_orientation(image, orientation, form):
    """Turned so that Pillow's own `exif_transpose` would bring it upright."""
    undo, exif = image.copy(), Image.Exif()
    undo.getexif()[274] = {6: 8, 8: 6}.get(orientation, orientation)
    exif[274] = orientation
    stored = Image.fromarray(np.array(ImageOps.exif_transpose(undo)))
    return encoded(stored, form, exif=exif, **LOSSY.get(form, {}))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF"])
def test_orientation_is_applied_exactly_once(detector, form, orientation):
    data = stored_with_orientation(PHOTO, orientation, form)
    assert read_picture(data).size == (400, 600)
    assert difference(data, PHOTO) < 3
    upright = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert detector.detect(data) == detector.detect(upright, channels="rgb")


@pytest.mark.parametrize(
    ("form", "mode"),
    [
        *(("JPEG", mode) for mode in ("CMYK", "L")),
        *(("PNG", mode) for mode in ("RGBA", "P", "L", "LA", "1")),
        *(("TIFF", mode) for mode in ("CMYK", "RGBA", "P", "YCbCr")),
        *(("BMP", mode) for mode in ("RGB", "P")),
        ("GIF", "P"),
    ],
)
def test_every_mode_is_read_as_its_rgb_rendering(detector, form, mode):
    image = PHOTO.quantize() if mode == "P" else PHOTO.convert(mode)
    data = encoded(
        image,
        form,
        **LOSSY.get(form, {}),
        **({"compression": "tiff_lzw"} if mode == "YCbCr" else {}),
    )
    assert difference(data, image) < 3
    if mode != "1":
        assert_same_objects(detector.detect(data), detector.detect(image.convert("RGB")))


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_hidden_pixels_are_white_and_detect_nothing(detector, mode):
    hidden = PHOTO.convert(mode)
    hidden.putalpha(0)
    assert difference(encoded(hidden), Image.new("RGB", PHOTO.size, "white")) == 0
    assert detector.detect(encoded(hidden)).detections == []


@pytest.mark.parametrize("form", ["MPO", "GIF", "WEBP", "AVIF", "PNG", "TIFF"])
def test_only_the_first_frame_counts(form):
    data = encoded(
        PHOTO, form, save_all=True, append_images=[ImageOps.invert(PHOTO)], **LOSSY.get(form, {})
    )
    assert difference(data, PHOTO) < 6


def test_an_animated_webps_small_first_frame_lies_on_a_white_canvas():
    first, expected = Image.new("RGBA", (64, 48)), Image.new("RGB", (64, 48), "white")
    for image in (first, expected):
        image.paste("red", (20, 20, 30, 30))
    second = Image.new("RGBA", (64, 48), "blue")
    data = encoded(first, "WEBP", save_all=True, append_images=[second], lossless=True)
    assert difference(data, expected) == 0


@pytest.mark.parametrize("kept", [0.01, 0.5, 0.98])
@pytest.mark.parametrize(
    "form", ["JPEG", "progressive", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF"]
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_cut_off_file_is_refused(form, kept):
    options = {"progressive": True} if form == "progressive" else LOSSY.get(form, {})
    data = encoded(PHOTO, form.replace("progressive", "JPEG"), **options)
    with pytest.raises(ImageError):
        read_picture(data[: int(kept * len(data))])


@pytest.mark.parametrize("form", ["PPM", "EPS", "PCX", "ICO", "TGA"])
def test_no_other_decoder_is_reachable(form):
    with pytest.raises(UnsupportedImageError, match="JPEG, PNG"):
        read_picture(encoded(PHOTO, form))


def test_the_pixel_limit_holds_before_decoding():
    with pytest.raises(ImageTooLargeError, match="600×400"):
        read_picture(encoded(PHOTO, "JPEG")[:1000], limits=Limits(max_pixels=239_999))


def test_broken_exif_is_ignored():
    assert difference(encoded(PHOTO, "PNG", exif=b"Exif\0\0nonsense"), PHOTO) == 0


@pytest.mark.parametrize("size", [(4000, 2400), (4001, 2403)])
def test_a_reduced_jpeg_covers_exactly_the_whole_image(size):
    large, resize = PHOTO.resize(size), Resize(short_side=300, long_side=600, method="antialiased")
    picture = read_picture(stored_with_orientation(large, 6, "JPEG"), resize)
    assert (picture.size, picture.pixels.height) == (size[::-1], 300)
    assert difference(picture.pixels, large.resize(picture.pixels.size, Image.BILINEAR)) < 1.6


def test_every_ordinary_file_is_accepted(shared, detector):
    pytest.importorskip("pi_heif")
    files = find_images(shared / "image-files")
    assert len(files) > 200
    for file in files:
        data = file.read_bytes()
        if file.name == "ultrahdr.jpg":  # Pillow's sample is only headers: it ends at its scan.
            with pytest.raises(ImageError, match="cut off"):
                read_picture(data)
            data = data[: data.rindex(b"\xff\xdb\x00\x43\x00")] + COFFEE.read_bytes()[2:]
        assert read_picture(data, detector.spec.resize).pixels.mode == "RGB", file


def test_heic_without_the_extra_says_what_to_install(monkeypatch):
    monkeypatch.setattr(heif, "READS_HEIC", False)
    with pytest.raises(UnsupportedImageError, match="`heic` extra"):
        read_picture(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")


def test_an_absurdly_long_image_is_refused():
    with pytest.raises(ImageTooLargeError, match="on a side"):
        read_picture(encoded(Image.new("1", (1, 1_000_000))))


JPEG_KINDS = [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"subsampling": 0}]


@pytest.mark.parametrize("options", JPEG_KINDS, ids=str)
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(mode, options):
    data = encoded(PHOTO.convert(mode), "JPEG", quality=90, **options)
    whole = read_picture(data).pixels
    for unended in (data[:-2], data[:-1], data[:-2] + bytes(100)):
        assert difference(unended, whole) == 0
    last_scan = data.rindex(b"\xff\xda")
    for end in (-5, -12, -40, -900, last_scan, last_scan + 5, data.rindex(b"\xff\xc4")):
        with pytest.raises(ImageError, match="cut off"):
            read_picture(data[:end])


def test_a_thumbnail_s_end_marker_is_not_taken_for_the_image_s():
    thumbnail = encoded(PHOTO.resize((30, 20)), "JPEG")
    data = encoded(PHOTO, "JPEG", exif=Image.Exif().tobytes() + thumbnail)
    assert difference(data[:-2], read_picture(data).pixels) == 0


def test_a_folder_is_read_through_links_without_loops_or_hidden_parts(tmp_path):
    root = tmp_path / ".work" / "photos"
    wanted = ["a.JPG", "real/b.png"]
    for name in (*wanted, ".c.jpg", ".cache/d.jpg", "notes.txt", "../beside.jpg", "../far/e.tif"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    links = {"linked": "../far", "alias": "real", "real/loop": "..", "up": "..", "gone.jpg": "none"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    assert find_images(root) == sorted(root / name for name in (*wanted, "linked/e.tif"))
