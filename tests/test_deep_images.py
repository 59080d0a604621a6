"""An image of more than 8 bits shows the same picture, however its values are stored."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image

import frcnn
from frcnn.model.errors import UnsupportedImageError
from frcnn.model.imaging.decoding import pages_of, read_picture
from tests.image_files import png_chunk, png_of, tiff_of, with_png_chunks
from tests.support import COFFEE, assert_same_objects, encoded

PHOTO = Image.open(io.BytesIO(COFFEE.read_bytes())).convert("RGB")
RGB, GREY = np.array(PHOTO), np.array(PHOTO.convert("L"))
DEEP_RGB, DEEP_GREY = RGB.astype("u2") * 16 + 300, GREY.astype("u2") * 16 + 300
RANGE = (300, 300 + 255 * 16)
NODATA = 42113


def shown(data, value_range=(None, None)):
    return np.array(read_picture(data, value_range=value_range).pixels, int)


def stretched(values):
    """The rule as the manual states it, for a picture with no fill."""
    low, high = np.percentile(values, [0.2, 99.8])
    return np.atleast_3d(np.clip((values - low) / (high - low), 0, 1) * 255)


@pytest.mark.parametrize(
    ("form", "dtype", "peak"),
    [
        ("PNG", "<u2", 65535),
        ("PNG", "<u2", 4095),
        ("TIFF", ">u2", 65535),
        ("TIFF", "<u2", 1023),
        ("TIFF", "<i4", 65535),
        ("TIFF", "<f4", 1),
        ("TIFF", "<f4", 255),
    ],
)
def test_deep_greyscale_is_stretched_between_its_percentiles(form, dtype, peak):
    deep = Image.fromarray((GREY / 255 * peak).astype(dtype))
    for source in (encoded(deep, form), deep):
        assert np.abs(shown(source) - stretched(GREY)).mean() < 0.5


@st.composite
def stored_photographs(draw):
    """The 8-bit photograph, and a file of it at some depth, scale and offset, with wild pixels."""
    photo = draw(st.sampled_from([RGB, GREY]))
    dtype = np.dtype(draw(st.sampled_from(["u2", "i2", "u4", "i4", "f4", "f8"])))
    if dtype.kind == "f":
        step = 10 ** draw(st.floats(-6, 6))
        offset = step * draw(st.floats(-1e4, 1e4))
        extremes = [np.nan, np.inf, -np.inf, -3e38, 3e38, -9999, 0, offset + 400 * step]
    else:
        lowest, highest = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        step = draw(st.integers(1, (highest - lowest) // 255))
        offset = draw(st.integers(lowest, highest - 255 * step))
        extremes = [lowest, highest, 0, highest // 3]
    values = (photo.astype(float) * step + offset).astype(dtype)
    random = np.random.default_rng(draw(st.integers(0, 99)))
    count = draw(st.sampled_from([0, 1, GREY.size // 1000]))
    wild = random.choice(draw(st.lists(st.sampled_from(extremes), min_size=1)), count)
    places = random.integers(400, size=count), random.integers(600, size=count)
    values[places] = wild[:, None] if photo is RGB else wild
    as_png = dtype == "u2" and draw(st.booleans())
    return photo, png_of(values) if as_png else tiff_of(values)


@given(stored_photographs())
@settings(max_examples=40, phases=[Phase.generate])
def test_depth_scale_offset_and_wild_pixels_do_not_move_the_picture(stored):
    photo, data = stored
    assert np.abs(shown(data) - stretched(photo)).mean() < 2


@pytest.fixture(scope="module")
def eight_bit_results(detector):
    return {photo.ndim: detector.detect(photo, channels="rgb") for photo in (RGB, GREY)}


@given(stored_photographs())
@settings(max_examples=5, phases=[Phase.generate])  # Shrinking would run the model for minutes.
def test_a_deep_photograph_gives_the_8_bit_boxes(detector, eight_bit_results, stored):
    photo, data = stored
    assert_same_objects(detector.detect(data), eight_bit_results[photo.ndim])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"bigtiff": True, "compression": "lzw", "predictor": True},
        {"compression": "zlib", "tile": (96, 256), "byteorder": ">"},
        {"compression": "zstd", "rowsperstrip": 7},
        {"tile": (256, 256)},
    ],
    ids=str,
)
@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_every_tiff_layout_gives_the_same_pixels(options, photometric, planar):
    five_bands = np.dstack([DEEP_RGB, DEEP_GREY, DEEP_GREY])
    for values, value_range in ((RGB, (None, None)), (five_bands, RANGE), (RGB / 255, (0, 1))):
        extras = values.shape[2] - (3 if photometric == "rgb" else 1)
        stored = values if planar == "contig" else values.transpose(2, 0, 1)
        layout = {"photometric": photometric, "planarconfig": planar, "extrasamples": [0] * extras}
        assert (shown(tiff_of(stored, **layout, **options), value_range) == RGB).all()


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_white_is_zero_is_inverted(dtype):
    data = tiff_of((5000 - DEEP_GREY).astype(dtype), photometric="miniswhite")
    assert np.abs(shown(data) - stretched(GREY)).mean() < 0.5


@pytest.mark.parametrize(
    ("dtype", "fill", "declared"),
    [("f4", np.nan, False), ("f4", -9999, False), ("u2", 0, False), ("u2", 65535, True)],
)
def test_a_wide_border_of_nodata_does_not_move_the_range(dtype, fill, declared):
    values = np.pad((DEEP_GREY + 20_000).astype(dtype), 150, constant_values=fill)
    values[0, :50] = 60_000
    tags = [(NODATA, "s", 0, str(fill))] if declared else []
    pixels = shown(tiff_of(values, extratags=tags))
    assert np.abs(pixels[150:-150, 150:-150] - stretched(GREY)).mean() < 1
    assert not pixels[1:150].any()


@pytest.mark.parametrize("write", [png_of, tiff_of])
@pytest.mark.parametrize("values", [DEEP_RGB, DEEP_GREY], ids=["rgb", "grey"])
def test_transparent_deep_pixels_are_white_and_do_not_move_the_range(write, values):
    stored = np.dstack([values, np.full(GREY.shape, 65535, "u2")])
    stored[:, :200, :-1], stored[:, :200, -1] = 30_000 + np.atleast_3d(values)[:, :200], 0
    photometric = "rgb" if values.ndim == 3 else "minisblack"
    layout = {} if write is png_of else {"photometric": photometric, "extrasamples": [2]}
    pixels = shown(write(stored, **layout))
    assert (pixels[:, :200] == 255).all()
    assert np.abs(pixels[:, 200:] - stretched(values[:, 200:])).mean() < 1.5


def test_every_16_bit_file_of_pngsuite_matches_libpng(shared):
    files = sorted((shared / "image-files").rglob("bas*16.png"))
    assert len(files) == 8
    for file in files:
        values = np.atleast_3d(imagecodecs.png_decode(file.read_bytes())) / 65535
        has_alpha = values.shape[2] in (2, 4)
        colours, alpha = (values[..., :-1], values[..., -1:]) if has_alpha else (values, 1)
        expected = 255 * (colours * alpha + 1 - alpha)
        assert np.abs(shown(file, (0, 65535)) - expected).max() < 2, file


def test_deep_images_are_turned_upright():
    turned, exif = np.rot90(DEEP_RGB), Image.Exif()
    exif[274] = 6
    png = with_png_chunks(png_of(turned), png_chunk(b"eXIf", exif.tobytes()[6:]))
    for data in (png, tiff_of(turned, extratags=[(274, "H", 1, 6)])):
        assert read_picture(data).size == (400, 600)
        assert (shown(data, RANGE) == RGB).all()


def test_a_stated_range_is_used_at_any_depth(detector):
    stated = detector.detect(png_of(DEEP_RGB), value_min=RANGE[0], value_max=RANGE[1])
    assert stated == detector.detect(PHOTO)
    assert (shown(encoded(Image.fromarray(RGB // 3)), (None, 85)) == RGB // 3 * 3).all()
    with pytest.raises(ValueError, match="less than value_max"):
        detector.detect(PHOTO, value_min=2, value_max=1)
    with pytest.raises(frcnn.OptionError, match="state both"):
        detector.detect(png_of(DEEP_RGB), value_max=255)


@pytest.mark.parametrize("value", [0, 7.5, np.nan])
def test_a_flat_deep_image_is_black(value):
    assert not shown(tiff_of(np.full((9, 9), value, "f4"))).any()


def test_a_deep_compression_that_is_not_read_is_named():
    with pytest.raises(UnsupportedImageError, match="PNG compression"):
        read_picture(tiff_of(DEEP_GREY, compression="png"))


def test_each_page_of_a_tiff_is_read_but_not_its_overviews():
    with tifffile.TiffWriter(file := io.BytesIO()) as tiff:
        tiff.write(RGB)
        tiff.write(RGB[::2, ::2], subfiletype=1)
        tiff.write(DEEP_GREY)
        tiff.write(GREY[:100])
    colour, deep, grey = pages_of(file.getvalue())
    assert (shown(colour) == RGB).all()
    assert (shown(deep, RANGE) == GREY[..., None]).all()
    assert (shown(grey) == GREY[:100, :, None]).all()
    assert len(pages_of(COFFEE)) == 1
