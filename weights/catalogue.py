"""The models that can be asked for by name."""

from dataclasses import dataclass
from pathlib import Path

from frcnn.weights.download import Download

BUILT_IN = "resnet50-lite"
BUILT_IN_FILE = Path(__file__).with_name(f"{BUILT_IN}.safetensors")
GPU_DEFAULT = "resnet50-fpn-v2"

DETR = Download(
    "https://huggingface.co/facebook/detr-resnet-50/resolve/"
    "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b/model.safetensors",
    "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
    "detr-resnet-50.safetensors",
)
VGG16 = Download(
    "https://huggingface.co/timm/vgg16.tv_in1k/resolve/"
    "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f/model.safetensors",
    "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    "vgg16.tv_in1k.safetensors",
)


@dataclass(frozen=True)
class Entry:
    """A catalogue model."""

    accuracy: str
    megabytes: int
    licence: str
    download: Download
    builder: str | None = None
    """The function in `torchvision.models.detection` that builds it."""
    batch_norm_epsilon: float = 1e-5


def _official(builder: str, file_name: str, map_: float, mb: int, epsilon: float = 1e-5) -> Entry:
    digest = Path(file_name).stem.rpartition("-")[2]
    download = Download(f"https://download.pytorch.org/models/{file_name}", digest, file_name)
    return Entry(f"{map_} (val2017)", mb, "BSD-3-Clause", download, builder, epsilon)


CATALOGUE = {
    BUILT_IN: Entry("35.6 (300 of val2017)", 167, "Apache-2.0", DETR),
    GPU_DEFAULT: _official(
        "fasterrcnn_resnet50_fpn_v2", "fasterrcnn_resnet50_fpn_v2_coco-dd69338a.pth", 46.7, 175
    ),
    "resnet50-fpn": _official(
        "fasterrcnn_resnet50_fpn", "fasterrcnn_resnet50_fpn_coco-258fb6c6.pth", 37.0, 168, 0.0
    ),
    "mobilenet-v3-fpn": _official(
        "fasterrcnn_mobilenet_v3_large_fpn",
        "fasterrcnn_mobilenet_v3_large_fpn-fb6a3cc7.pth",
        32.8,
        78,
    ),
    "mobilenet-v3-320-fpn": _official(
        "fasterrcnn_mobilenet_v3_large_320_fpn",
        "fasterrcnn_mobilenet_v3_large_320_fpn-907ea3f9.pth",
        22.8,
        78,
    ),
}
