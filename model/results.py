"""What a caller asks for and gets back, the same in Python, on the command line and over HTTP."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, model_validator

from frcnn.model.spec import Frozen


class Options(Frozen):
    """Which detections are wanted."""

    score_threshold: float = Field(0.5, ge=0, le=1, description="Report scores above this.")
    iou_threshold: float | None = Field(
        None, ge=0, le=1, description="For NMS within a class. Default: the model's."
    )
    max_detections: int = Field(100, ge=1, le=10_000, description="The most boxes to report.")
    labels: list[str] = Field([], description="Report these classes only. Repeatable.")
    proposals: bool = Field(False, description="Add the RPN's boxes to the result.")
    tile: int | None = Field(
        None, ge=64, le=16_384, description="Also search overlapping tiles of this many pixels."
    )
    value_min: float | None = Field(
        None, description="The stored pixel value that is black. Default: found from the image."
    )
    value_max: float | None = Field(
        None, description="The stored pixel value that is white. Default: found from the image."
    )

    @property
    def value_range(self) -> tuple[float | None, float | None]:
        """`value_min` and `value_max`."""
        return self.value_min, self.value_max

    @model_validator(mode="after")
    def _range_rises(self) -> Self:
        low, high = self.value_range
        if low is not None and high is not None and low >= high:
            raise ValueError("value_min must be less than value_max")
        return self


class Box(BaseModel):
    """In pixels of the original image, after EXIF rotation."""

    xmin: float
    ymin: float
    xmax: float
    ymax: float

    @property
    def corners(self) -> tuple[float, float, float, float]:
        """The four fields, in order."""
        return self.xmin, self.ymin, self.xmax, self.ymax


class Detection(BaseModel):
    """One object."""

    label: str
    class_id: int
    score: float
    box: Box


class Proposal(BaseModel):
    """A region that the RPN put forward."""

    score: float
    box: Box


class ImageSize(BaseModel):
    """The original image, after EXIF rotation."""

    width: int
    height: int


class InputSize(BaseModel):
    """The size that the network saw, before padding, and the scale that led to it."""

    height: int
    width: int
    scale: float


class Result(BaseModel):
    """Everything found in one image."""

    model: str
    image: ImageSize
    im_info: InputSize
    detections: list[Detection] = Field(description="Best first.")
    truncated: bool = Field(description="Whether `max_detections` cut off any boxes.")
    proposals: list[Proposal] | None = Field(
        None, description="Best first. Present only if asked for.", exclude_if=lambda v: v is None
    )

    @property
    def boxes(self) -> NDArray[np.float64]:
        """The detections' (D, 4) corners: xmin, ymin, xmax, ymax."""
        return np.array([found.box.corners for found in self.detections], float).reshape(-1, 4)

    @property
    def scores(self) -> NDArray[np.float64]:
        """The detections' (D,) scores."""
        return np.array([found.score for found in self.detections], float)

    @property
    def class_ids(self) -> NDArray[np.int64]:
        """The detections' (D,) class ids."""
        return np.array([found.class_id for found in self.detections], np.int64)
