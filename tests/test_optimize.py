"""Narrowing, equalising, the guard that measures harm, and `frcnn optimize`."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from torchvision.ops import box_iou

from frcnn.model.data.dataset import Annotation, Dataset, Sample
from frcnn.model.engines import checks
from frcnn.model.engines.hardware import describe
from frcnn.model.engines.pytorch import torch_engine
from frcnn.model.errors import DataError
from frcnn.model.evaluation.scores import score
from frcnn.model.imaging.transform import plan_resize, to_input
from frcnn.model.networks.backbones.resnet import ResNet
from frcnn.model.networks.hints import weighted_layers
from frcnn.model.networks.network import load_network
from frcnn.model.optimize import equalising, importance, search, sensitivity
from frcnn.model.optimize.calibration import calibrate
from frcnn.model.optimize.equalising import equalise
from frcnn.model.optimize.guard import Guard, Harm, Loss
from frcnn.model.optimize.importance import measure_importance
from frcnn.model.optimize.links import channels_last, links_of, width_of
from frcnn.model.optimize.narrowing import narrow
from frcnn.model.optimize.own_labels import own_labels
from frcnn.model.optimize.sensitivity import leave_in_floats, rank_layers
from frcnn.model.optimize.variants import Variant, Workshop
from frcnn.model.optimize.work import count_operations
from frcnn.model.results import Result
from frcnn.model.spec import Category, ResNetShape
from tests.references.families import SPECS, seeded_model
from tests.support import CAT, COFFEE

NAMES = ["common", "rare"]
CATEGORIES = [Category(id=id_, name=name) for id_, name in enumerate(NAMES)]


@pytest.mark.parametrize("family", ["resnet50-fpn-v2", "resnet50-lite"])
def test_narrowing_loses_nothing_when_half_the_channels_are_never_read(family, monkeypatch):
    monkeypatch.setattr(importance, "SAMPLED_CELLS", 1024)
    model = seeded_model(family, short_side=96)
    proposals = model.spec.proposals.model_copy(update={"post_nms": 12})
    model = replace(model, spec=model.spec.model_copy(update={"proposals": proposals}))
    half = model.spec.architecture.channels // 2
    for link in links_of(load_network(model)):  # The network shares the model's tensors.
        unread = torch.randperm(width_of(link))[:half]
        for reader in link.readers:
            channels_last(reader.weight, reader, width_of(link))[..., unread] = 0
    before = model.digest()
    with Image.open(COFFEE) as photo:
        importances = measure_importance(model, [photo.copy()])

    def error_at(channels):
        """Of the RPN's outputs and the head's, on an image that the fit has not seen."""
        narrowed = narrow(model, importances, channels)
        assert narrowed.spec.architecture.channels == channels
        return verdict_error(torch_engine(load_network(narrowed)), model)

    assert error_at(half) < 0.02 < error_at(half // 8)
    assert model.digest() == before


def verdict_error(engine, model):
    pattern, boxes = checks.make_pattern(model.spec), torch.tensor([[20.0, 10, 200, 150]])
    chains = (engine.chain, torch_engine(load_network(model)).chain)
    ours, exact = (checks.on_boxes(chain, pattern, boxes) for chain in chains)
    pairs = [(ours.verdicts["logits"], exact.verdicts["logits"])]
    pairs += [
        (a.objectness, b.objectness) for a, b in zip(ours.maps.rpn, exact.maps.rpn, strict=True)
    ]
    return max((a - b).norm() / b.norm() for a, b in pairs)


def test_the_count_of_operations_agrees_with_the_layers_sizes():
    spec = seeded_model("resnet50-fpn").spec

    def with_proposals(count):
        proposals = spec.proposals.model_copy(update={"post_nms": count})
        return count_operations(spec.model_copy(update={"proposals": proposals}))

    classes = len(spec.classes)
    weights_a_region = 7 * 7 * 256 * 1024 + 1024 * 1024 + 1024 * (1 + 5 * classes)
    assert with_proposals(1000) - with_proposals(300) == 2 * 700 * weights_a_region


def test_calibrating_again_replaces_the_ranges():
    model = seeded_model("zf", short_side=64)
    fresh = calibrate(model, [CAT])
    stale = replace(model, ranges=dict.fromkeys([*fresh.ranges, "gone"], (0, 1e6)))
    assert calibrate(stale, [CAT]).ranges == fresh.ranges


def scenes(images):
    """Each has 40 large common objects, and one small one. Every other one has a rare object."""
    boxes = [(60 * x, 60 * y, 60 * x + 50, 60 * y + 50) for x in range(8) for y in range(5)]
    common = [Annotation(box, 0) for box in [*boxes, (0, 400, 20, 420)]]
    rare = Annotation((100, 400, 160, 460), 1)
    return Dataset(
        [Sample.of(Path(), common + [rare] * (i % 2)) for i in range(images)], CATEGORIES
    )


def answers(truth, seed, jitter=1.0, misses=lambda box, slot: False):
    rng, results = np.random.default_rng(seed), []
    for sample in truth.samples:
        detections = []
        for box, slot in zip(sample.boxes.numpy(), sample.slots.tolist(), strict=True):
            noisy = box + rng.normal(0, jitter * (box[2] - box[0]) / 50, 4)
            corners = dict(zip(("xmin", "ymin", "xmax", "ymax"), noisy, strict=True))
            found = {"label": NAMES[slot], "class_id": slot, "score": rng.random(), "box": corners}
            detections += [] if misses(box, slot) else [found]
        size = {"width": 480, "height": 480}
        fields = {"model": "", "image": size, "im_info": size | {"scale": 1}, "truncated": False}
        results.append(Result(detections=detections, **fields))
    return results


def test_with_labels_the_loss_is_that_in_pycocotools_map():
    truth = scenes(20)
    before, after = answers(truth, 0), answers(truth, 0, jitter=2)
    maps = [score([x.detections for x in results], truth).map for results in (before, after)]
    guard = Guard(truth, NAMES, before, predicted=False)
    # pycocotools interpolates precision, which flatters the worse model a little.
    assert guard.harm(after).total.points == pytest.approx(maps[0] - maps[1], rel=0.15)
    assert guard.harm(after).objection(0.5) == "loses too much"
    assert guard.harm(before).objection(0) is None


@pytest.mark.parametrize(
    ("misses", "part"),
    [(lambda _, slot: slot == 1, "the class rare"), (lambda box, _: box[2] == 20, "small objects")],
)
def test_a_loss_that_the_total_hides_is_found(misses, part):
    truth = scenes(20)
    guard = Guard(truth, NAMES, answers(truth, 0), predicted=True)
    assert guard.harm(answers(truth, 0, misses=misses)).objection(2).endswith(part)


def test_a_predicted_gain_does_not_pay_for_a_later_loss():
    truth = scenes(20)
    original, better = answers(truth, 0, jitter=1.5), answers(truth, 0)
    guard = Guard(truth, NAMES, original, predicted=True)
    assert guard.harm(original).objection(0.5) is None
    guard.accept(better)
    assert guard.harm(original).objection(0.5) == "loses too much"


def test_too_few_objects_or_too_wide_an_error_is_said():
    empty = Dataset([Sample.of(Path(), [])] * 8, CATEGORIES)
    with pytest.raises(DataError, match="too few images to tell"):
        Guard(empty, NAMES, answers(empty, 0), predicted=True)
    with pytest.raises(DataError, match="differ too much"):
        Guard(scenes(2), NAMES, answers(scenes(2), 0, jitter=9), predicted=True)
    assert Harm(Loss(0.1, 2), {}).objection(0.5) == "too few images to tell"


def test_own_labels_are_in_the_original_images_pixels(detector, tmp_path):
    with Image.open(CAT) as cat:
        ImageOps.expand(cat, (0, 0, 300, 0), "grey").save(path := tmp_path / "on-the-left.png")
    (sample,) = own_labels(detector, [path]).samples
    assert detector.spec.categories[sample.slots[0]].name == "cat"
    assert box_iou(sample.boxes[:1], torch.tensor([[0, 0, 420, 300]])) > 0.85


def with_huge_channels(model, factor):
    """Gives a model whose answers in floats are the same, and the layer that reads the channels."""
    convolutions = [name for name, x in weighted_layers(load_network(model)) if x.weight.dim() == 4]
    maker, reader = convolutions[2:4]
    tensors = {name: x.clone() for name, x in model.tensors.items()}
    for name in (f"{maker}.weight", f"{maker}.bias"):
        tensors[name][:4] *= factor
    tensors[f"{reader}.weight"][:, :4] /= factor
    return replace(model, tensors=tensors), reader


def test_the_layer_that_reads_one_huge_channel_ranks_first_and_can_stay_in_floats():
    model, reader = with_huge_channels(seeded_model("zf", short_side=96, proposals=20), 1000)
    model = calibrate(model, [CAT])
    with Image.open(CAT) as image:
        assert rank_layers(model, [image])[0] == reader
    assert model.ranges.keys() - leave_in_floats(model, [reader]).ranges.keys() == {reader}


@pytest.mark.parametrize("family", SPECS)
def test_equalising_changes_no_answer_in_floats(family):
    model = seeded_model(family, short_side=64, proposals=4)
    before = model.digest()
    with Image.open(CAT) as image:
        equalised = equalise(model, [image])
    assert verdict_error(torch_engine(load_network(equalised)), model) < 1e-4
    assert model.digest() == before


def test_equalising_lets_int8_bear_a_few_huge_channels():
    even = seeded_model("zf", short_side=96, proposals=4)
    uneven, _ = with_huge_channels(even, 1 / equalising.FLOOR)
    image = Sample.of(CAT, []).load()
    pixels = to_input(image, plan_resize(image.height, image.width, even.spec.resize), even.spec)
    exact = load_network(even).trunk(pixels)["features_0"]

    def int8_error(model):
        chain = sensitivity._quantised(load_network(model), calibrate(model, [CAT]).ranges)
        return (chain.trunk(pixels=pixels)["features_0"] - exact).norm()

    assert int8_error(equalise(uneven, [image])) < 2 * int8_error(even) < int8_error(uneven)


def test_a_model_is_equalised_only_together_with_layers_in_floats():
    model, name = seeded_model("zf", short_side=64, proposals=4), "trunk.backbone.layers.8.weight"
    workshop = Workshop(model, [Sample.of(CAT, [])])
    plain = workshop.make(replace(workshop.original, int8=True))
    partial = workshop.make(replace(workshop.original, int8=True, float_share=0.1))
    assert plain.tensors[name].equal(model.tensors[name])
    assert not partial.tensors[name].equal(model.tensors[name])
    assert partial.ranges.keys() < plain.ranges.keys()


def test_a_resnet_s_stem_is_equalised_and_its_residual_sums_are_not():
    resnet = ResNet(ResNetShape(blocks=(1, 1, 1, 1)))
    blocks = [block for (block,) in resnet.stages]
    expected = {resnet.stem: [blocks[0].convs[0], blocks[0].shortcut]}
    expected |= {maker: [reader] for x in blocks for maker, reader in pairwise(x.convs)}
    assert equalising._rescalable_layers(resnet) == expected


class Scripted(search.Search):
    """A search in which every step is faster, and some variants are harmful."""

    def __init__(self, harmful, is_light=False, taught=0):
        self._can_narrow, self._harmful = True, harmful
        self._is_light, self._taught = is_light, [None] * taught
        self.best = search.Trial(Variant(False, 256, 1000, 800), 1, None, None)

    def _try(self, variant):
        trial = search.Trial(variant, 2, Loss(0, 0), "harmful" if self._harmful(variant) else None)
        self.best = self.best if trial.objection else trial
        return trial


@pytest.mark.skipif(not describe().int8, reason="this CPU has no AVX2")
@given(st.sampled_from([0, 0.05, 0.2, 0.5]), st.integers(1, 256), st.integers(1, 1000))
def test_a_harmful_step_is_left_out_and_the_others_are_kept(fragile, channels, proposals):
    def harmful(x):
        too_rough = x.int8 and x.float_share < fragile
        return too_rough or x.channels < channels or x.proposals < proposals

    scripted = Scripted(harmful)
    assert len(list(scripted.trials())) == 4 + (proposals > 300) + (fragile > 0) + (fragile > 0.1)
    assert scripted.best.variant == Variant(
        fragile < 0.5,
        min(x for x in (96, 128, 192, 256) if x >= channels),
        min(x for x in (300, 600, 1000) if x >= proposals),
        800,
        {0.05: 0.1, 0.2: 0.25}.get(fragile, 0),
    )


@pytest.mark.parametrize(("least_side", "chosen"), [(1, 608), (640, 704), (768, 800)])
def test_a_light_model_gets_the_smallest_harmless_input(least_side, chosen):
    scripted = Scripted(lambda x: x.short_side < least_side, is_light=True, taught=100)
    list(scripted.trials())
    assert scripted.best.variant == Variant(describe().int8, 96, 300, chosen)


def test_with_too_few_images_to_learn_from_the_input_keeps_its_size():
    scripted = Scripted(lambda _: False, is_light=True, taught=12)
    *_, last = scripted.trials()
    assert last.objection == "needs 88 more images to learn from"
    assert scripted.best.variant.short_side == 800


@given(st.integers(8, 400), st.integers(8, 400))
def test_no_image_that_judges_is_fitted_on_or_learnt_from(count, max_images):
    fitted, judged, others = search._divide(range(count), max_images)
    assert sorted([*fitted, *judged, *others]) == list(range(count))
    assert len(fitted) + len(judged) == min(count, max_images)
