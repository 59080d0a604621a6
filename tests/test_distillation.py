"""The examples that a model gives, and training a smaller model on them."""

from dataclasses import replace

import pytest
import torch
from PIL import Image, ImageOps
from torchvision.ops import box_iou

from frcnn.model.data.dataset import Sample
from frcnn.model.engines.checks import Pattern, on_boxes
from frcnn.model.engines.pytorch import torch_chain
from frcnn.model.imaging.transform import plan_resize, to_input
from frcnn.model.networks.network import load_network
from frcnn.model.optimize import distillation
from frcnn.model.optimize.examples import make_examples
from frcnn.model.optimize.variants import Workshop
from tests.references.families import seeded_model
from tests.support import CAT


def test_examples_are_in_the_pixels_of_the_image_or_of_its_mirror_image(detector, tmp_path):
    with Image.open(CAT) as cat:
        padded = ImageOps.expand(cat, (0, 0, 300, 0), "grey")
    padded.save(path := tmp_path / "on-the-left.png")
    plain, mirrored = make_examples(detector, [Sample.of(path, [])])
    assert mirrored.load().tobytes() == ImageOps.mirror(padded).tobytes()
    for example, left in ((plain, 0), (mirrored, padded.width - 420)):
        surest = example.scores[:, 0].argmin()
        found = torch.stack([example.objects[0], example.boxes[surest]])
        assert box_iou(found, torch.tensor([[left, 0, left + 420, 300]])).min() > 0.8


@pytest.mark.parametrize("family", ["mobilenet-v3-fpn", "resnet50-lite"])
def test_a_model_with_a_smaller_input_learns_the_original_s_scores(family, monkeypatch):
    monkeypatch.setattr(distillation, "STEPS", 40)
    monkeypatch.setattr(distillation, "WARM_UP_STEPS", 4)
    model = replace(seeded_model(family, 128, proposals=12), assumed=("resize.short_side",))
    before, workshop = model.digest(), Workshop(model, [], [Sample.of(CAT, [])])
    student = workshop.make(replace(workshop.original, short_side=64))
    example, _ = workshop._examples

    def divergence(variant):
        image = example.load()
        info = plan_resize(image.height, image.width, variant.spec.resize)
        pattern = Pattern(to_input(image, info, variant.spec), info)
        chain = replace(torch_chain(load_network(variant)), one_look=True)
        logits = on_boxes(chain, pattern, info.to_input(example.regions)).verdicts["logits"]
        return torch.kl_div(logits.log_softmax(1), example.scores).sum()

    assert divergence(student) < 0.5 * divergence(replace(model, spec=student.spec))
    assert (student.spec.resize.long_side, student.assumed) == (106, ())
    backbone = [name for name in model.tensors if name.startswith("trunk.backbone")]
    assert all(student.tensors[name].equal(model.tensors[name]) for name in backbone)
    assert model.digest() == before
