"""A model's chain on compiled stages."""

from collections.abc import Collection, Mapping
from functools import partial

from torch import Tensor, nn

from frcnn.model.engines.openvino.compiled import cached_compile, fingerprint
from frcnn.model.engines.openvino.conversion import PIXELS, Shapes, convert
from frcnn.model.engines.openvino.library import CORE, ov
from frcnn.model.engines.openvino.nms import OpenVinoNms
from frcnn.model.engines.openvino.quantize import ranges_under
from frcnn.model.engines.openvino.rewrites import in_16_bits
from frcnn.model.engines.openvino.stage import OpenVinoStage
from frcnn.model.engines.openvino.target import Target
from frcnn.model.engines.openvino.winograd import use_winograd
from frcnn.model.model import Model, Ranges
from frcnn.model.networks.network import load_network
from frcnn.model.networks.trunk import Trunk
from frcnn.model.pipeline.chain import Chain, Stage
from frcnn.model.pipeline.proposals import propose


def openvino_chain(model: Model, target: Target) -> Chain:
    """Compile a model's stages, or take them from the cache."""
    network, compiler = load_network(model), _Compiler(model, target)
    head_inputs = network.head.input_shapes
    head = compiler.stage("head", network.head, head_inputs, target, half_ports=head_inputs)
    trunk = compiler.trunk(network.trunk)
    kernel = OpenVinoNms(target._replace(precision="fp32").settings)
    return Chain(model.spec, network.trunk.strides, trunk, head, partial(propose, kernel=kernel))


def openvino_stage(module: nn.Module, ranges: Ranges, target: Target) -> OpenVinoStage:
    """Compile one module that takes pixels, outside the cache."""
    graph = convert(module, PIXELS, target, ranges)
    return OpenVinoStage(CORE.compile_model(graph, "CPU", target.settings))


class _Compiler:
    """Compiles the stages of one model, through the cache."""

    def __init__(self, model: Model, target: Target):
        self._ranges = model.ranges
        self._target = target
        self._key = fingerprint(model, target.precision)

    def trunk(self, trunk: Trunk) -> Stage:
        """Below fp32, any first layers that need fp32 become a stage of their own."""
        target = self._target
        front = None if target.precision == "fp32" else trunk.backbone.detach_front()
        if front is None:
            return self.stage("trunk", trunk, PIXELS, target, trunk.pooled_outputs)
        exact = target._replace(precision="fp32")
        first = self.stage("front", _AsPixels(front.layers), PIXELS, exact)
        middle = {"pixels": (1, front.channels, -1, -1)}
        rest = self.stage("trunk", trunk, middle, target, trunk.pooled_outputs)
        return lambda pixels: rest(**first(pixels=pixels))

    def stage(
        self,
        name: str,
        module: nn.Module,
        shapes: Shapes,
        target: Target,
        half_ports: Collection[str] = (),
    ) -> Stage:
        """Below fp32, the inputs and outputs that `half_ports` names have 16 bits."""

        def graph() -> ov.Model:
            if isinstance(module, Trunk) and target.winograd_pays:
                use_winograd(module)
            whole = convert(module, shapes, target, ranges_under(name, self._ranges))
            return whole if target.precision == "fp32" else in_16_bits(whole, half_ports, target)

        return OpenVinoStage(cached_compile(f"{self._key}-{name}", graph, target.settings))


class _AsPixels(nn.Module):
    """Gives the output of a backbone's first layers under the name that the trunk reads."""

    def __init__(self, layers: nn.Module):
        super().__init__()
        self.layers = layers

    def forward(self, pixels: Tensor) -> Mapping[str, Tensor]:
        return {"pixels": self.layers(pixels)}
