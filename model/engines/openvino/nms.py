"""NMS in OpenVINO, whose kernel uses vectors and threads. torchvision's uses neither."""

import torch
from torch import Tensor

from frcnn.model.engines.openvino.library import CORE, ov
from frcnn.model.engines.openvino.stage import OpenVinoStage, name_ports

MARGIN = 1e-7
"""OpenVINO also suppresses at the threshold itself, which torchvision does not."""


class OpenVinoNms:
    """A `GroupedNms`."""

    def __init__(self, settings: dict[str, object]):
        ops = ov.opset13
        inputs = [ops.parameter(shape, ov.Type.f32) for shape in ([1, -1, 4], [1, -1, -1], [1])]
        boxes, scores, iou_threshold = inputs
        no_limit, least_score = ops.constant(2**31 - 1), ops.constant(0.5, ov.Type.f32)
        kept = ops.non_max_suppression(boxes, scores, no_limit, iou_threshold, least_score)
        graph = ov.Model([ops.convert(kept.output(0), ov.Type.f32)], inputs)
        name_ports(graph, ["boxes", "scores", "iou_threshold"], ["kept"])
        self._stage = OpenVinoStage(CORE.compile_model(graph, "CPU", settings))

    def __call__(self, boxes: Tensor, groups: Tensor, iou_threshold: float) -> Tensor:
        # It reads a score for each group and box: here a box's place from the end, or else zero.
        scores = torch.arange(len(boxes), 0, -1) * (groups == torch.unique(groups)[:, None])
        threshold = torch.tensor([iou_threshold + MARGIN])
        outputs = self._stage(boxes=boxes[None], scores=scores[None], iou_threshold=threshold)
        return outputs["kept"][:, 2].long()  # Each row is a batch, a group and a box.
