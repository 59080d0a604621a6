"""Box arithmetic, anchors and pooling, against worked numbers and torchvision's operators."""

import math

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from torchvision import ops
from torchvision.models.detection._utils import BoxCoder
from torchvision.transforms import functional as transforms

from frcnn.model.engines.hardware import Hardware
from frcnn.model.engines.openvino.nms import OpenVinoNms
from frcnn.model.engines.openvino.target import Target
from frcnn.model.imaging.transform import plan_resize, to_input
from frcnn.model.networks.lite.refiner import count_votes
from frcnn.model.networks.maps import FeatureMap, Maps, RpnMap
from frcnn.model.ops import boxes
from frcnn.model.ops.anchors import IGNORED, NEGATIVE, anchors_at, base_anchors, match_anchors
from frcnn.model.ops.nms import nms, torchvision_nms
from frcnn.model.pipeline.pooling import pool_level_by_level
from frcnn.model.pipeline.proposals import Frames, propose
from frcnn.model.spec import Anchors, Architecture, Pooling, Proposals, Resize, Spec

CLASSIC = Spec(
    architecture=Architecture(backbone="vgg16"),
    resize=Resize(short_side=600, long_side=1000, method="opencv", pad_multiple=1),
    anchors=Anchors(sizes=[[128, 256, 512]], offset=0.5),
    proposals=Proposals(pre_nms=6000, post_nms=300, min_image_size=16),
    classes=[{"id": 1, "name": "thing"}],
)
FOUR = torch.tensor(
    [[78, 22, 253, 304], [269, 19, 360, 296], [50, 30, 200, 280], [280, 10, 370, 320.0]]
)
ONES = (1, 1, 1, 1)
seeds = st.integers(0, 2**31)


def random_boxes(seed, count, low=0, high=100):
    corners = torch.rand(count, 2, 2, generator=torch.Generator().manual_seed(seed))
    return (low + (high - low) * corners.sort(1).values).flatten(1) + torch.tensor([0, 0, 0.5, 0.5])


def pool(feature, regions, pooling):
    return pool_level_by_level([FeatureMap(feature[None], 1)], regions[None], pooling)


def test_caffes_base_anchors():
    assert base_anchors(Anchors(sizes=[[128, 256, 512]], style="caffe"), 0, 16).tolist() == [
        *([-84, -40, 99, 55], [-176, -88, 191, 103], [-360, -184, 375, 199]),
        *([-56, -56, 71, 71], [-120, -120, 135, 135], [-248, -248, 263, 263]),
        *([-36, -80, 51, 95], [-80, -168, 95, 183], [-168, -344, 183, 359]),
    ]


def test_unrounded_anchors():
    anchors = base_anchors(Anchors(sizes=[[128, 256, 512]]), 0, 16)
    assert anchors[2].tolist() == pytest.approx([-45.254834, -90.509668, 45.254834, 90.509668])
    assert anchors.max() == pytest.approx(362.038672)


@pytest.mark.parametrize(("height", "width", "count"), [(10, 20, 1800), (38, 50, 17_100)])
def test_nine_anchors_sit_at_the_centre_of_every_cell(height, width, count):
    assert height * width * CLASSIC.anchors.per_cell == count
    anchors = anchors_at(
        torch.arange(count), CLASSIC.anchors, 0, 16, (height, width), (16 * height, 16 * width)
    )
    centres = [[(x + 0.5) * 16, (y + 0.5) * 16] for y in range(height) for x in range(width)]
    expected = torch.tensor(centres).repeat_interleave(9, 0)
    torch.testing.assert_close((anchors[:, :2] + anchors[:, 2:]) / 2, expected)
    assert len(anchors.unique(dim=0)) == count


def test_the_worked_iou_and_the_labels_that_follow_from_it():
    expected = torch.tensor([[0.54125998, 0], [0, 0.71606295]])
    torch.testing.assert_close(ops.box_iou(FOUR[:2], FOUR[2:]), expected)
    others = torch.tensor([[78, 22, 280, 310], [271, 19, 360, 296], [500, 500, 600, 600.0]])
    matches = match_anchors(torch.cat([FOUR[:2], others]), FOUR[2:], positive=0.7, negative=0.3)
    assert matches.tolist() == [0, 1, IGNORED, 1, NEGATIVE]  # The first is its box's best.


def test_the_worked_nms():
    scores, groups = torch.tensor([0.9, 0.8, 0.7, 0.75]), torch.zeros(4, dtype=torch.int64)
    assert nms(FOUR, scores, groups, 0.5, limit=10).tolist() == [0, 1]


def test_offsets_follow_the_papers_formulas():
    deltas = boxes.encode(
        torch.tensor([[10, 20, 50, 100.0]]), torch.tensor([[0, 0, 20, 40.0]]), ONES
    )
    assert deltas[0].tolist() == pytest.approx([1, 1, math.log(2), math.log(2)])


@pytest.mark.parametrize(
    ("image", "resized", "scale"), [((480, 640), (600, 800), 1.25), ((500, 2000), (250, 1000), 0.5)]
)
def test_the_short_side_is_600_and_the_long_side_at_most_1000(image, resized, scale):
    info = plan_resize(*image, CLASSIC.resize)
    assert (info.input_size, info.scale) == (resized, scale)


@given(seeds, st.integers(1, 90), st.integers(1, 90))
def test_resizing_is_torchvisions_at_any_size(seed, height, width):
    torch.manual_seed(seed)
    resize = Resize(short_side=48, long_side=64, method="torchvision", pad_multiple=1)
    spec = CLASSIC.model_copy(update={"resize": resize})
    pixels = torch.randint(256, (3, height, width), dtype=torch.uint8)
    m, n = (info := plan_resize(height, width, resize)).input_size
    resized = transforms.resize(pixels.float(), [m, n], antialias=False)
    expected = transforms.normalize(resized, spec.pixels.mean, spec.pixels.std)
    actual = to_input(transforms.to_pil_image(pixels), info, spec)[0, :, :m, :n]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@given(st.integers(1, 3000), st.integers(1, 3000))
def test_a_stretched_image_fills_its_input_and_maps_back_to_its_own_corners(height, width):
    resize = Resize(short_side=160, long_side=256, method="antialiased", stretch=True)
    info = plan_resize(height, width, resize)
    assert info.padded_size == info.input_size
    for stretched, side in zip(info.input_size, (height, width), strict=True):
        assert stretched % 32 == 0
        assert abs(stretched - max(side * info.scale, 32)) <= 16.5
    corner = torch.tensor([[0.0, 0, *info.input_size[::-1]]])
    assert info.to_image(corner)[0].tolist() == pytest.approx([0, 0, width, height])


@pytest.mark.parametrize("method", ["torchvision", "opencv"])
def test_resizing_on_another_device_fits_the_canvas(monkeypatch, method):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: self)
    resize = CLASSIC.resize.model_copy(update={"method": method})
    spec, info = CLASSIC.model_copy(update={"resize": resize}), plan_resize(71, 53, resize)
    pixels = to_input(Image.new("RGB", (53, 71)), info, spec, torch.device("meta"))
    assert pixels.is_meta
    assert pixels.shape == (1, 3, *info.padded_size)


def test_the_proposal_layer_clips_filters_and_keeps_the_best_300():
    torch.manual_seed(0)
    info = plan_resize(300, 400, CLASSIC.resize)
    rpn = RpnMap(torch.randn(1, 38, 50, 9), torch.randn(1, 38, 50, 36), 16)
    (proposals,), (scores,), _ = propose(Maps([rpn], []), Frames.of([info]), CLASSIC)
    assert len(proposals) == 300
    assert proposals.amin(0)[:2].tolist() == [0, 0]
    assert proposals.amax(0)[2:].tolist() == [800, 600]
    assert 16 * 2 <= boxes.sizes(proposals).min() < 40
    assert 0.65 < ops.box_iou(proposals, proposals).triu(1).max() <= 0.7
    assert (scores.diff() <= 0).all()


@given(seeds)
def test_cells_that_all_point_at_a_box_elect_it(seed):
    torch.manual_seed(seed)
    region = torch.tensor([[100.0, 50, 200, 250]])
    truth = region + 40 * torch.rand(1, 4) - 20
    rows, columns = torch.meshgrid(torch.arange(320.0), torch.arange(320.0), indexing="ij")
    patch = torch.tensor([[80.0, 10, 220, 290]])
    cells = ops.roi_align(torch.stack([columns, rows])[None] + 0.5, [patch], 12, 1, 1, True)
    offsets = (truth[..., None] - cells.flatten(2).repeat(1, 2, 1)) / torch.tensor([[10], [20]] * 2)
    deltas = count_votes(torch.cat([torch.randn(1, 4, 144), offsets], 1), torch.randn(1, 4))
    elected = BoxCoder((10, 10, 5, 5)).decode_single(deltas, region)
    torch.testing.assert_close(elected, truth, atol=1e-2, rtol=0)


@given(seeds)
def test_decoding_undoes_encoding(seed):
    truth, anchors = random_boxes(seed, 20, high=30), random_boxes(seed + 1, 20, high=30)
    weights = (10, 10, 5, 5)
    decoded = boxes.decode(boxes.encode(truth, anchors, weights), anchors, weights)
    torch.testing.assert_close(decoded, truth, atol=1e-3, rtol=0)


@pytest.fixture(scope="module", params=["torchvision", "openvino"])
def kernel(request):
    if request.param == "torchvision":
        return torchvision_nms
    return OpenVinoNms(Target(Hardware(), "fp32", 2).settings)


@pytest.mark.parametrize(
    ("iou", "kept"), [(0, [0, 2, 4]), (0.49, [0, 2, 4]), (0.5, [0, 1, 2, 4]), (1, [0, 1, 2, 3, 4])]
)
def test_nms_keeps_an_overlap_at_the_threshold_and_the_first_of_equal_scores(kernel, iou, kept):
    whole, half, beside, empty = [0.0, 0, 8, 8], [0, 0, 8, 4], [8, 0, 16, 8], [2, 2, 2, 2]
    candidates, alike = torch.tensor([whole, half, beside, whole, empty]), torch.ones(5)
    assert nms(candidates, alike, alike.long(), iou, 9, kernel=kernel).tolist() == kept


@example(0, 0, 1, 0.5)
@example(0, 6000, 2000, 0.7)
@given(seeds, st.integers(0, 400), st.integers(1, 60), st.floats(0.05, 0.9))
def test_nms_with_a_limit_is_a_prefix_of_full_nms(kernel, seed, count, limit, iou):
    torch.manual_seed(seed)
    candidates, scores, groups = (
        random_boxes(seed, count),
        torch.randperm(count).float(),
        torch.randint(3, (count,)),
    )
    expected = ops.batched_nms(candidates, scores, groups, iou)[:limit]
    kept = nms(candidates, scores, groups, iou, limit, kernel=kernel)
    assert kept.tolist() == expected.tolist()


@given(seeds, st.integers(1, 20), st.integers(1, 20), st.integers(0, 3), st.booleans())
def test_roi_align_is_torchvisions_even_beyond_the_edges(seed, height, width, samples, aligned):
    torch.manual_seed(seed)
    feature, regions = torch.randn(height, width, 3), random_boxes(seed, 12, low=-4, high=24)
    expected = ops.roi_align(feature.permute(2, 0, 1)[None], [regions], 7, 1, samples, aligned)
    pooled = pool(feature, regions, Pooling(samples=samples, aligned=aligned))
    torch.testing.assert_close(pooled.permute(0, 3, 1, 2), expected, atol=1e-4, rtol=0)


@given(seeds, st.booleans())
def test_adaptive_roi_align_is_torchvisions_on_regions_of_many_shapes(seed, aligned):
    torch.manual_seed(seed)
    feature, regions = torch.randn(90, 130, 3), random_boxes(seed, 40, low=-4, high=134)
    whole_bins = torch.tensor([[0.5, 0.5, 28.5, 14.5], [3, 2, 115, 9], [5, 5, 5, 61]])
    regions = torch.cat([regions, whole_bins])
    expected = ops.roi_align(feature.permute(2, 0, 1)[None], [regions], 7, 1, 0, aligned)
    pooled = pool(feature, regions, Pooling(samples=0, aligned=aligned))
    torch.testing.assert_close(pooled.permute(0, 3, 1, 2), expected, atol=1e-4, rtol=0)


@given(seeds, st.sampled_from(["align", "max"]), st.sampled_from([torch.half, torch.bfloat16]))
def test_half_precision_features_pool_as_torchvision_pools_them(seed, method, dtype):
    torch.manual_seed(seed)
    feature, regions = torch.randn(60, 90, 16).to(dtype), random_boxes(seed, 12, low=-4, high=90)
    arguments = (feature.float().permute(2, 0, 1)[None], [regions], 7)
    expected = (
        ops.roi_pool(*arguments) if method == "max" else ops.roi_align(*arguments, 1, 2, True)
    )
    pooled = pool(feature, regions, Pooling(method=method)).float()
    tolerance = 5 * torch.finfo(dtype).eps
    torch.testing.assert_close(pooled.permute(0, 3, 1, 2), expected, atol=tolerance, rtol=0)


@given(seeds, st.integers(1, 70), st.integers(1, 70), st.sampled_from([6, 7]), st.booleans())
def test_roi_max_pooling_is_torchvisions_even_beyond_the_edges(seed, height, width, size, halves):
    torch.manual_seed(seed)
    feature, regions = torch.randn(height, width, 3), random_boxes(seed, 40, low=-4, high=70)
    regions = (2 * regions).round() / 2 if halves else regions
    expected = ops.roi_pool(feature.permute(2, 0, 1)[None], [regions], size)
    pooled = pool(feature, regions, Pooling(method="max", size=size))
    assert pooled.permute(0, 3, 1, 2).equal(expected)


@given(st.integers(1, 9000), st.integers(1, 9000), st.sampled_from(["pillow", "torchvision"]))
def test_the_whole_input_maps_back_to_the_whole_image(height, width, method):
    info = plan_resize(height, width, Resize(short_side=800, long_side=1333, method=method))
    whole = torch.tensor([[0.0, 0, *info.input_size[::-1]]])
    assert info.to_image(whole)[0].tolist() == pytest.approx([0, 0, width, height])
    assert max(info.input_size) <= 1333
