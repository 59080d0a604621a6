"""The frozen description of a detector: everything about it but its weights."""

from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

Fraction = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=32, le=8192)]
Positives = Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]
DeltaWeights = tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat]


class Frozen(BaseModel):
    """Immutable, and strict about field names."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ResNetShape(Frozen):
    """Which ResNet. The defaults are torchvision's ResNet-50."""

    blocks: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (3, 4, 6, 3)
    bottleneck: bool = True
    width: PositiveInt = Field(64, description="Inner channels of the first stage's blocks.")
    groups: PositiveInt = 1
    stride_in_1x1: bool = False


class Architecture(Frozen):
    """The layers. The defaults are those of the feature pyramid paper."""

    backbone: Literal["resnet", "mobilenet-v3", "vgg16", "zf", "detr"]
    resnet: ResNetShape | None = None
    channels: PositiveInt = Field(256, description="Of the maps that the RPN and pooling read.")
    rpn_convs: PositiveInt = 1
    rpn_softmax: bool = Field(False, description="Two logits an anchor, not one.")
    head_convs: tuple[PositiveInt, ...] = ()
    head_widths: tuple[PositiveInt, ...] = Field((1024, 1024), min_length=1)
    class_agnostic: bool = Field(False, description="One box regression for all classes.")
    split_scores: bool = Field(
        False, description="The background's logit alone says whether; the others, only which."
    )
    refiner: bool = Field(False, description="The box head ends in a vote on each edge.")


class Resize(Frozen):
    """How P×Q becomes M×N."""

    short_side: Side
    long_side: Side = Field(description="An upper limit.")
    method: Literal["antialiased", "pillow", "torchvision", "opencv"] = Field(
        description="Whose bilinear resize and rounding. `antialiased` is Pillow's to within "
        "one grey level, and faster."
    )
    pad_multiple: int = Field(32, ge=1, le=256)

    def at(self, short_side: int) -> Self:
        """The same rules for another short side."""
        return self.model_copy(update={"short_side": short_side})


class Pixels(Frozen):
    """Normalisation on the 0–255 scale. `mean` and `std` are in the channels' order."""

    order: Literal["rgb", "bgr"] = "rgb"
    mean: tuple[float, float, float] = (123.675, 116.28, 103.53)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (58.395, 57.12, 57.375)


class Anchors(Frozen):
    """The reference boxes at every cell of every map."""

    sizes: tuple[Positives, ...] = Field(min_length=1, description="One list for each map.")
    ratios: Positives = Field((0.5, 1.0, 2.0), description="Height over width.")
    style: Literal["exact", "torchvision", "caffe"] = Field(
        "exact", description="Whose rounding and ordering."
    )
    offset: Fraction = Field(0.0, description="Where in its cell an anchor is centred.")

    @property
    def per_cell(self) -> int:
        """A."""
        return len(self.sizes[0]) * len(self.ratios)


class Proposals(Frozen):
    """The proposal layer."""

    pre_nms: PositiveInt = Field(1000, description="For each map.")
    post_nms: int = Field(1000, ge=1, le=10_000)
    iou_threshold: Fraction = 0.7
    min_score: Fraction = 0.0
    min_image_size: NonNegativeFloat = Field(
        0.0, description="Smaller boxes, in image pixels, go before the best are picked."
    )
    min_input_size: NonNegativeFloat = Field(
        1e-3, description="Smaller boxes, in input pixels, go after the best are picked."
    )
    delta_weights: DeltaWeights = (1.0, 1.0, 1.0, 1.0)


class Pooling(Frozen):
    """How a region becomes S×S×C."""

    method: Literal["align", "max"] = "align"
    size: PositiveInt = 7
    samples: NonNegativeInt = Field(2, le=16, description="For each bin and axis; 0 adapts.")
    aligned: bool = Field(True, description="Whether cell centres sit at half coordinates.")


class Postprocess(Frozen):
    """How the box head's output becomes detections."""

    delta_weights: DeltaWeights = (10.0, 10.0, 5.0, 5.0)
    iou_threshold: Fraction = 0.5
    voting: bool = Field(False, description="Average each detection with the boxes around it.")


class Category(Frozen):
    """A class, as responses name it."""

    id: int
    name: str = Field(min_length=1)


class Spec(Frozen):
    """All that the pipeline needs to know about a model."""

    architecture: Architecture
    resize: Resize
    pixels: Pixels = Pixels()
    anchors: Anchors
    proposals: Proposals = Proposals()
    pooling: Pooling = Pooling()
    postprocess: Postprocess = Postprocess()
    inclusive_boxes: bool = Field(False, description="Caffe's widths: xmax − xmin + 1.")
    classes: tuple[Category | None, ...] = Field(
        min_length=1, description="One for each slot after the background; null where unused."
    )

    @property
    def categories(self) -> tuple[Category, ...]:
        """The classes that can appear in a result."""
        return tuple(category for category in self.classes if category)

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if len({len(level) for level in self.anchors.sizes}) != 1:
            raise ValueError("anchors.sizes needs lists of equal length, one for each map")
        if self.postprocess.voting and not self.architecture.class_agnostic:
            raise ValueError("postprocess.voting needs a class-agnostic box regression")
        if self.architecture.refiner and self.architecture.backbone != "detr":
            raise ValueError("architecture.refiner needs the detr backbone")
        return self
