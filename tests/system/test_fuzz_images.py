"""Whatever is done to a file's structure, it is decoded or refused within its stated cost.

FRCNN_FUZZ_CASES sets the number of cases for each kind of file.
"""

import io
import multiprocessing
import os
import random
import resource
import time
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from frcnn.model.errors import ImageError
from frcnn.model.imaging.decoding import read_picture
from frcnn.model.imaging.limits import Limits
from tests.image_files import png_of, tiff_of
from tests.support import COFFEE, encoded

CASES = int(os.environ.get("FRCNN_FUZZ_CASES", "300"))
LIMITS = Limits(max_pixels=4_000_000)
"""Low enough that any legal image fits in the caps below."""
MAX_CPU_SECONDS, MAX_BYTES = 1, 400_000_000
KILL_CPU_SECONDS, KILL_BYTES = 10, 4_000_000_000
"""A case that runs away is stopped here."""
HEADER_BYTES = 600

PHOTO = Image.open(io.BytesIO(COFFEE.read_bytes())).resize((96, 64))
DEEP = np.array(PHOTO, "u2") * 16
EXIF = Image.Exif()
EXIF[274] = 6
ANIMATED = {"save_all": True, "append_images": [PHOTO.rotate(180)]}
FILES = {
    "jpeg": lambda _: encoded(PHOTO, "JPEG", exif=EXIF),
    "progressive jpeg": lambda _: encoded(PHOTO, "JPEG", progressive=True),
    "mpo": lambda _: encoded(PHOTO, "MPO", **ANIMATED),
    "png": lambda _: encoded(PHOTO.quantize(16), exif=EXIF, transparency=0),
    "animated png": lambda _: encoded(PHOTO, disposal=1, **ANIMATED),
    "deep png": lambda _: png_of(DEEP),
    "gif": lambda _: encoded(PHOTO.quantize(4), "GIF", disposal=2, comment=b"x", **ANIMATED),
    "bmp": lambda _: encoded(PHOTO.quantize(16), "BMP"),
    "webp": lambda _: encoded(PHOTO, "WEBP", exif=EXIF),
    "animated webp": lambda _: encoded(PHOTO, "WEBP", lossless=True, **ANIMATED),
    "avif": lambda _: encoded(PHOTO.convert("LA").convert("RGBA"), "AVIF", speed=10, exif=EXIF),
    "animated avif": lambda _: encoded(PHOTO, "AVIF", speed=10, **ANIMATED),
    "heic": lambda shared: (shared / "image-files/pillow_heif/RGBA_8__128x128.heif").read_bytes(),
    "tiff": lambda _: tiff_of(np.array(PHOTO), rowsperstrip=16),
    "tiled tiff": lambda _: tiff_of(np.array(PHOTO), tile=(32, 32), compression="zlib"),
    "jpeg tiff": lambda _: tiff_of(np.array(PHOTO), tile=(32, 32), compression="jpeg"),
    "deep tiff": lambda _: tiff_of(DEEP, tile=(32, 32), compression="lzw", bigtiff=True),
}


def mutated(data, seed):
    """A size or a count made extreme, a piece repeated or removed, a bit flipped, or a cut."""
    chance, data = random.Random(seed), bytearray(data)
    for _ in range(chance.randint(1, 3)):
        reach = HEADER_BYTES if chance.random() < 0.8 else len(data)
        start = chance.randrange(max(1, min(reach, len(data))))
        end = start + chance.choice([1, 2, 4, 8, 12, 16, 64, 400])
        match chance.choice(["field", "field", "field", "repeat", "remove", "flip", "cut"]):
            case "field":
                width, order = chance.choice([1, 2, 2, 4]), chance.choice(["big", "little"])
                value = chance.choice([0, 1, 1999, 16_383, 45_056, 2**31 - 1, 2**32 - 1])
                data[start : start + width] = (value % 256**width).to_bytes(width, order)
            case "repeat":
                data[start:end] *= chance.choice([2, 200, 20_000])
            case "remove":
                del data[start:end]
            case "flip" if data:
                data[start] ^= 1 << chance.randrange(8)
            case "cut":
                del data[end:]
    return bytes(data)


def status_bytes(name):
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(fields[name].split()[0])


def decode_each(original, current_seed):
    """In a process of its own, since a decoder may crash."""
    read_picture(original, limits=LIMITS)
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (status_bytes("VmSize") + KILL_BYTES, -1))
    held = status_bytes("VmRSS")
    for seed in range(CASES):
        current_seed.value, data = seed, mutated(original, seed)
        start = time.process_time()
        resource.setrlimit(resource.RLIMIT_CPU, (int(start) + KILL_CPU_SECONDS, -1))
        with suppress(ImageError):
            assert read_picture(data, limits=LIMITS).pixels.mode == "RGB"
        seconds, peak = time.process_time() - start, status_bytes("VmHWM") - held
        assert seconds < MAX_CPU_SECONDS, f"{seconds:.1f} s"
        assert peak < MAX_BYTES, f"{peak:,} bytes"


@pytest.mark.parametrize("kind", FILES)
def test_a_mutated_file_is_decoded_or_refused_at_a_bounded_cost(kind, shared):
    original = FILES[kind](shared)
    forking = multiprocessing.get_context("forkserver")  # This process has other tests' threads.
    forking.set_forkserver_preload([__name__])
    seed = forking.Value("i", 0)
    process = forking.Process(target=decode_each, args=(original, seed))
    process.start()
    process.join()
    assert process.exitcode == 0, f"seed {seed.value} failed: see the captured output"
