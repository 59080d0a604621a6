"""Seeded fuzzing. FRCNN_FUZZ_CASES sets how many cases each test tries."""

import os
import pickle
import random
from collections import Counter

import pytest
import schemathesis
import torch
from hypothesis import HealthCheck, given, settings
from PIL import Image
from schemathesis import checks

from frcnn import ModelError
from frcnn.weights.loading import load_model
from frcnn.weights.modelfile import write_model
from tests.references.caffe_models import CaffeNet
from tests.servers import in_thread
from tests.support import CAT, encoded

CASES = int(os.environ.get("FRCNN_FUZZ_CASES", "300"))
pytestmark = pytest.mark.filterwarnings("ignore")


def mutated(data, rng):
    """Cut, overwritten or spliced, mostly near the ends, where formats keep their structure."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        near = min(int(rng.expovariate(1 / rng.choice([30, 500, 20_000]))), max(len(data) - 1, 0))
        at = near if rng.random() < 0.8 else len(data) - near
        match rng.randrange(8):
            case 0:
                del data[rng.randint(0, len(data)) :]
            case 1:
                data[at : at + rng.randint(0, 8)] = rng.randbytes(rng.randint(0, 8))
            case 2:
                data[at : at + 4] = rng.choice([b"\xff\xff\xff\x7f", b"\0\0\0\0", b"\0\0\x10\0"])
            case _:
                data[at : at + 1] = rng.randbytes(1)
    return bytes(data)


def test_requests_drawn_from_the_openapi_document(stages):
    statuses = Counter()
    conformance = (checks.status_code_conformance, checks.response_schema_conformance)
    with in_thread(stages.detector) as client:
        schema = schemathesis.openapi.from_url(f"{client.base_url}/openapi.json")
        operations = [
            schema[path]["POST"] for path in schema if "post" in schema.raw_schema["paths"][path]
        ]
        for operation in operations:
            for mode in schemathesis.GenerationMode:

                @settings(max_examples=CASES // 8, suppress_health_check=list(HealthCheck))
                @given(operation.as_strategy(generation_mode=mode))
                def attempt(case):
                    response = case.call()
                    statuses[response.status_code] += 1
                    case.validate_response(
                        response, checks=[checks.not_a_server_error, *conformance]
                    )

                attempt()
    print(statuses)
    assert statuses.total() > CASES / 2


def test_mutated_images(stages):
    rng, exif = random.Random(0), Image.Exif()
    exif[274] = 6
    photo = Image.open(CAT).resize((90, 60))
    seeds = [
        *(encoded(photo, form, exif=exif) for form in ("JPEG", "PNG", "WEBP", "AVIF", "TIFF")),
        *(encoded(photo.quantize(), form, transparency=1) for form in ("GIF", "BMP", "PNG")),
        *(
            encoded(photo.convert(mode), "TIFF", compression="tiff_lzw")
            for mode in ("CMYK", "F", "RGBA")
        ),
        encoded(photo.convert("I;16")),
        encoded(photo, "MPO", save_all=True, append_images=[photo], progressive=True),
    ]
    with in_thread(stages.detector) as client:
        statuses = Counter(
            client.post(
                rng.choice(["/detect", "/draw"]), content=mutated(rng.choice(seeds), rng)
            ).status_code
            for _ in range(CASES)
        )
    print(statuses)
    assert {200, 415, 422} <= statuses.keys() <= {200, 413, 415, 422}


def test_mutated_model_files(state, tmp_path):
    """Each either loads or is refused with a `ModelError`."""
    rng, outcomes = random.Random(0), Counter()
    small = {k: v for k, v in state.items() if "fc6" not in k and "fc7" not in k}
    for layer, inputs in (("fc6", 256), ("fc7", 1024)):
        small[f"roi_heads.box_head.{layer}.weight"] = torch.zeros(1024, inputs)
    torch.save(small, tmp_path / "zip.pth")
    torch.save(small, tmp_path / "legacy.pth", _use_new_zipfile_serialization=False)
    (tmp_path / "plain.pkl").write_bytes(pickle.dumps({k: v.numpy() for k, v in small.items()}))
    (tmp_path / "zf.caffemodel").write_bytes(CaffeNet("zf", width=8).caffemodel())
    write_model(load_model(tmp_path / "zip.pth"), tmp_path / "ours.safetensors")
    seeds = [(path, path.read_bytes()) for path in sorted(tmp_path.iterdir())]
    for _ in range(CASES // 4):
        path, data = rng.choice(seeds)
        path.write_bytes(mutated(data, rng))
        try:
            load_model(path)
            outcomes["loaded"] += 1
        except ModelError:
            outcomes["refused"] += 1
    print(outcomes)
    assert outcomes["refused"] > outcomes["loaded"] > 0
