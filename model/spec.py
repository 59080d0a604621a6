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


class Change(Frozen):
    """A layer that differs from the constructor's. Other keys are its arguments, as `stride` is."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    layer: str = Field(description="Its path, such as `layer4.0.conv2`. A new name adds a stage.")
    kind: str | None = Field(None, description="Its class in `torch.nn`, if that differs.")


class Body(Frozen):
    """A backbone that one of torchvision's classifiers provides."""

    name: str = Field(description="Its function in `torchvision.models`, or `resnet` for any.")
    returned: tuple[str, ...] = Field(
        min_length=1, description="The stages whose maps are used. Any after the last are cut off."
    )
    pyramid: bool = False
    group_norm: bool = Field(False, description="Group norm stands wherever batch norm did.")
    replace_stride_with_dilation: tuple[bool, bool, bool] | None = Field(
        None, description="For a ResNet's last three stages."
    )
    changes: tuple[Change, ...] = ()

    model_config = ConfigDict(coerce_numbers_to_str=True)


class Architecture(Frozen):
    """The layers. The defaults are those of the feature pyramid paper."""

    backbone: Literal["resnet", "mobilenet-v3", "vgg16", "zf", "detr", "torchvision"]
    resnet: ResNetShape | None = None
    body: Body | None = Field(None, description="For the `torchvision` backbone.")
    channels: PositiveInt = Field(256, description="Of the maps that the RPN and pooling read.")
    rpn_convs: PositiveInt = 1
    rpn_softmax: bool = Field(False, description="Two logits an anchor, not one.")
    head_convs: tuple[PositiveInt, ...] = ()
    head_widths: tuple[PositiveInt, ...] = Field((1024, 1024), min_length=1)
    pyramid_norm: bool = Field(False, description="Group norm follows the pyramid's convolutions.")
    head_norm: bool = Field(False, description="Group norm follows the box head's convolutions.")
    norm_groups: PositiveInt = 32
    class_agnostic: bool = Field(False, description="One box regression for all classes.")
    split_scores: bool = Field(
        False, description="The background's logit alone says whether; the others, only which."
    )
    refiner: bool = Field(False, description="The box head ends in a vote on each edge.")
    pyramid_attention: bool = Field(False, description="The top map attends to the encoder's.")


class Resize(Frozen):
    """How P×Q becomes M×N."""

    short_side: Side
    long_side: Side = Field(description="An upper limit.")
    method: Literal["antialiased", "pillow", "torchvision", "opencv", "mmcv"] = Field(
        description="Whose bilinear resize and rounding. `antialiased` is Pillow's to within "
        "one grey level, and faster. `opencv` works in floats, and `mmcv` is OpenCV's in 8 bits."
    )
    pad_multiple: int = Field(32, ge=1, le=256)
    stretch: bool = Field(
        False, description="Stretch each side to the nearest `pad_multiple`, and pad nothing."
    )
    enlarge: bool = Field(True, description="Whether a smaller image is scaled up.")

    def at(self, short_side: int) -> Self:
        """The same rules for another short side."""
        return self.model_copy(update={"short_side": short_side})


class Pixels(Frozen):
    """Normalisation on the 0–255 scale. `mean` and `std` are in the channels' order."""

    order: Literal["rgb", "bgr", "grey"] = "rgb"
    mean: tuple[float, ...] = (123.675, 116.28, 103.53)
    std: tuple[PositiveFloat, ...] = (58.395, 57.12, 57.375)

    @model_validator(mode="after")
    def _one_for_each_channel(self) -> Self:
        count = 1 if self.order == "grey" else 3
        if not len(self.mean) == len(self.std) == count:
            raise ValueError(f"{self.order} needs a mean and a std that are lists of {count}")
        return self


class Anchors(Frozen):
    """The reference boxes at every cell of every map."""

    sizes: tuple[Positives, ...] = Field(min_length=1, description="One list for each map.")
    ratios: Positives | tuple[Positives, ...] = Field(
        (0.5, 1.0, 2.0), description="Height over width: one list, or one for each map."
    )
    style: Literal["exact", "torchvision", "caffe", "mmdetection"] = Field(
        "exact", description="Whose rounding and ordering."
    )
    offset: Fraction = Field(0.0, description="Where in its cell an anchor is centred.")

    @property
    def per_cell(self) -> int:
        """A, the number of anchors in each cell."""
        return len(self.sizes[0]) * len(self.ratios_at(0))

    def ratios_at(self, level: int) -> tuple[float, ...]:
        """Give the ratios on one map."""
        return self.ratios[level] if isinstance(self.ratios[0], tuple) else self.ratios

    @model_validator(mode="after")
    def _levels_fit(self) -> Self:
        by_level = not self.ratios or isinstance(self.ratios[0], tuple)
        if by_level and len(self.ratios) != len(self.sizes):
            raise ValueError("ratios needs one list, or as many lists as sizes has")
        counts = {len(sizes) * len(self.ratios_at(n)) for n, sizes in enumerate(self.sizes)}
        if len(counts) != 1:
            raise ValueError("sizes and ratios must give every map the same number of anchors")
        return self


class Proposals(Frozen):
    """The proposal layer."""

    pre_nms: PositiveInt = Field(1000, description="For each map.")
    post_nms: int = Field(1000, ge=1, le=10_000)
    second_look: NonNegativeInt = Field(
        0, description="How many of the likeliest regions the box head sees again, once moved."
    )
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
    levels: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] | None = Field(
        None,
        description="The maps to pool from; 0 is the finest. Default: all but the top one.",
    )
    canonical_side: PositiveFloat = Field(
        224.0, description="A box this large reads stride 16, and one twice as large stride 32."
    )


class Postprocess(Frozen):
    """How the box head's output becomes detections."""

    delta_weights: DeltaWeights = (10.0, 10.0, 5.0, 5.0)
    iou_threshold: Fraction = 0.5
    voting: bool = Field(False, description="Average each detection with the boxes around it.")
    one_label: bool = Field(False, description="A sure detection lowers other classes in its box.")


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
        if (self.architecture.backbone == "torchvision") != (self.architecture.body is not None):
            raise ValueError("architecture.body goes with the torchvision backbone, and no other")
        if self.postprocess.voting and not self.architecture.class_agnostic:
            raise ValueError("postprocess.voting needs a class-agnostic box regression")
        if self.proposals.second_look and not self.architecture.class_agnostic:
            raise ValueError("proposals.second_look needs a class-agnostic box regression")
        for part in ("refiner", "pyramid_attention"):
            if getattr(self.architecture, part) and self.architecture.backbone != "detr":
                raise ValueError(f"architecture.{part} needs the detr backbone")
        if self.resize.stretch and self.resize.method == "opencv":
            raise ValueError("resize.stretch cannot go with opencv, which has one scale")
        return self
