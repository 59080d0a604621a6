"""The GPU's pass of fixed shapes gives the plain chain's answers, and never waits for its host."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torchvision import ops
from torchvision.ops.poolers import LevelMapper

from frcnn.model.engines.cuda.fixed_pass import fixed_pass, regions_of
from frcnn.model.engines.pytorch import torch_chain, torch_engine
from frcnn.model.imaging.transform import plan_resize, to_input
from frcnn.model.networks.maps import FeatureMap
from frcnn.model.networks.network import Network, load_network
from frcnn.model.ops.anchors import base_anchors
from frcnn.model.ops.devices import constant
from frcnn.model.ops.nms import nms_mask
from frcnn.model.pipeline.chain import Chain
from frcnn.model.pipeline.pooling import pool_fixed, pool_level_by_level
from frcnn.model.pipeline.proposals import Frames
from frcnn.model.spec import Pooling
from frcnn.model.stopwatch import Stopwatch
from frcnn.weights.loading import load_model
from frcnn.weights.overrides import Overrides
from tests.references.families import SPECS
from tests.support import CAT, COFFEE

seeds = st.integers(0, 10**6)


@given(seeds, st.floats(0.1, 0.9))
def test_masked_nms_is_torchvisions(seed, threshold):
    rng = torch.Generator().manual_seed(seed)
    corners = 40 * torch.rand(2, 80, 2, generator=rng)
    boxes = torch.cat([corners, corners + 10 + 30 * torch.rand(2, 80, 2, generator=rng)], 2)
    usable = torch.rand(2, 80, generator=rng) > 0.2
    kept, settled = nms_mask(boxes, usable, threshold)
    assert settled.all()
    for row in range(2):
        places = usable[row].nonzero()[:, 0]
        expected = places[ops.nms(boxes[row, places], -places.float(), threshold)]
        assert kept[row].nonzero()[:, 0].tolist() == expected.tolist()


def test_a_chain_too_long_for_the_rounds_is_reported():
    chain = torch.tensor([0.0, 0, 10, 10]) + torch.arange(99)[:, None] * torch.tensor([3, 0, 3, 0])
    assert not nms_mask(chain, torch.ones(99, dtype=torch.bool), 0.5)[1]


@given(seeds, st.sampled_from(["align", "max"]), st.integers(0, 2), st.booleans())
def test_pooling_a_batch_from_a_pyramid_is_torchvisions(seed, method, samples, aligned):
    torch.manual_seed(seed)
    maps = [FeatureMap(torch.randn(2, 640 // s, 512 // s, 3), s) for s in (8, 16, 32)]
    boxes = (torch.rand(2, 12, 2, 2) * torch.tensor([530, 660]) - 9).sort(2).values.flatten(2)
    pooling = Pooling(method=method, samples=samples, aligned=aligned)
    pooled = pool_fixed(maps, boxes, pooling).view(2, 12, 7, 7, 3)
    for image in range(2):
        for row, level in enumerate(LevelMapper(3, 5)([boxes[image]])):
            values, stride = maps[level]
            inputs = (values[[image]].permute(0, 3, 1, 2), [boxes[image, [row]]], 7, 1 / stride)
            is_max = method == "max"
            expected = ops.roi_pool(*inputs) if is_max else ops.roi_align(*inputs, samples, aligned)
            actual = pooled[image, row].permute(2, 0, 1)
            torch.testing.assert_close(actual, expected[0], atol=1e-4, rtol=0)


def test_the_plain_chain_pools_half_precision_maps_with_torchvisions_kernels():
    """A GPU uses those kernels. Here a gradient is what calls for them."""
    maps = [FeatureMap(torch.ones(1, 9, 9, 2).half().requires_grad_(), s) for s in (16, 32)]
    boxes = torch.tensor([[[0.0, 0, 100, 100], [0, 0, 500, 500]]])
    pooled = pool_level_by_level(maps, boxes, Pooling(method="max", size=1))
    assert pooled.equal(torch.ones(2, 1, 1, 2).half())


def test_each_image_of_a_batch_gets_the_plain_chains_regions():
    network = load_network(load_model("resnet50-lite", Overrides(short_side=192)))
    padding = network.spec.resize.model_copy(update={"stretch": False})  # So the frames differ.
    inputs, infos = [], []
    for photo, width in ((CAT, 250), (COFFEE, 230)):
        with Image.open(photo) as image:
            infos.append(plan_resize(192, width, padding))
            inputs.append(to_input(image.resize((width, 192)), infos[-1], network.spec))
    run = fixed_pass(torch_chain(network))
    outputs = run(pixels=torch.cat(inputs), im_info=Frames.of(infos).im_info)
    for image, (pixels, info) in enumerate(zip(inputs, infos, strict=True)):
        plain = torch_engine(network).classify_pixels(pixels, info, Stopwatch())
        batched = regions_of(outputs, image)
        assert len(batched.boxes) == len(plain.boxes)
        for ours, expected in zip(batched, plain, strict=True):
            torch.testing.assert_close(ours[:50], expected[:50], atol=1e-2, rtol=1e-3)


class OnlyOnTheCard(TorchDispatchMode):
    """A graph cannot capture a copy from the host or to it."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        outputs = function(*args, **kwargs or {})
        tensors = [x for x in tree_leaves([args, kwargs, outputs]) if isinstance(x, torch.Tensor)]
        assert all(x.fake_device.type == "cuda" or not x.dim() for x in tensors), function
        return outputs


@pytest.fixture
def fake_tensors():
    """With no shape environment, reading a value or making a shape from one raises."""
    for made_once in (constant, base_anchors):
        made_once.cache_clear()
    with FakeTensorMode(allow_non_fake_inputs=False):
        yield
    for made_once in (constant, base_anchors):
        made_once.cache_clear()


@pytest.mark.usefixtures("fake_tensors")
@pytest.mark.parametrize("family", SPECS)
def test_the_pass_has_no_host_sync_cpu_operand_or_data_dependent_shape(family):
    spec = SPECS[family]
    with torch.device("cuda"):
        network = Network(spec).requires_grad_(False)
        inputs = {"pixels": torch.empty(2, 3, 320, 416), "im_info": torch.empty(2, 3)}
    run = fixed_pass(Chain(spec, network.trunk.strides, network.trunk, network.head))
    run(**inputs)  # The first run uploads the constants.
    with OnlyOnTheCard():
        outputs = run(**inputs)
    assert outputs["boxes"].is_cuda
    assert outputs["boxes"].shape == (2, spec.proposals.post_nms, 4)
    assert outputs["logits"].shape == (2, spec.proposals.post_nms, 1 + len(spec.classes))
    assert outputs["sound"].shape == (2,)


@pytest.mark.usefixtures("fake_tensors")
@pytest.mark.parametrize(
    "fault",
    [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: x.cpu(), lambda x: x.nonzero()],
)
def test_that_check_catches_each_kind_of_wait(fault):
    x = torch.empty(4, device="cuda")
    with OnlyOnTheCard(), pytest.raises((RuntimeError, AssertionError), match="aten"):
        fault(x)
