"""The classic networks in OpenCV's Caffe runner, as a reference.

OpenCV runs every layer up to the class scores and offsets. What py-faster-rcnn does in Python
around them is restated here in NumPy. OpenCV's proposal layer leaves out the original's filter
on boxes under 16 × scale, so it is asked for 330 proposals, which are filtered and cut to 300.
"""

import cv2
import numpy as np
import torch

from frcnn.weights.readers.caffemodel import net_message
from tests.references.seeded import seeded_tensor, standardise
from tests.support import CAT

MEANS = np.array([102.9801, 115.9465, 122.7717])


class CaffeNet:
    """Builds a prototxt and its seeded weights together, layer by layer."""

    def __init__(self, backbone, classes=20, width=256):
        self.text = [
            'input: "data" input_shape { dim: 1 dim: 3 dim: 600 dim: 800 }',
            'input: "im_info" input_shape { dim: 1 dim: 3 }',
        ]
        self.blobs, self.top, self.channels = {}, "data", 3
        self.scales_at_test_time = backbone == "zf"
        getattr(self, backbone)()
        self.heads(classes, width, size=6 if backbone == "zf" else 7)
        self.blobs["conv1" if backbone == "zf" else "conv1_1"][0] /= 4

    def layer(self, name, kind, parameters="", bottoms=None):
        inputs = " ".join(f'bottom: "{bottom}"' for bottom in bottoms or [self.top])
        self.text.append(
            f'layer {{ name: "{name}" type: "{kind}" {inputs} top: "{name}" {parameters} }}'
        )
        self.top = name

    def weighted(self, name, outputs, kernel=None, stride=1, relu=True):
        if kernel:
            shape = (outputs, self.channels, kernel, kernel)
            sizes = f"num_output: {outputs} kernel_size: {kernel} pad: {kernel // 2}"
            self.layer(name, "Convolution", f"convolution_param {{ {sizes} stride: {stride} }}")
        else:
            shape = (outputs, self.channels)
            self.layer(name, "InnerProduct", f"inner_product_param {{ num_output: {outputs} }}")
        self.blobs[name] = [seeded_tensor(name, shape), seeded_tensor(f"{name}.bias", (outputs,))]
        self.channels = outputs
        if relu:
            self.layer(f"relu_{name}", "ReLU")

    def pool(self, name, sizes):
        self.layer(name, "Pooling", f"pooling_param {{ pool: MAX stride: 2 {sizes} }}")

    def vgg16(self):
        for stage, (channels, count) in enumerate(
            [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)], 1
        ):
            for index in range(1, count + 1):
                self.weighted(f"conv{stage}_{index}", channels, 3)
            if stage < 5:
                self.pool(f"pool{stage}", "kernel_size: 2")

    def zf(self):
        lrn = "lrn_param { local_size: 3 alpha: 0.00005 beta: 0.75 norm_region: WITHIN_CHANNEL }"
        for index, channels, kernel in [(1, 96, 7), (2, 256, 5)]:
            self.weighted(f"conv{index}", channels, kernel, stride=2)
            self.layer(f"norm{index}", "LRN", lrn)
            self.pool(f"pool{index}", "kernel_size: 3 pad: 1")
        for index, channels in [(3, 384), (4, 384), (5, 256)]:
            self.weighted(f"conv{index}", channels, 3)

    def predictors(self, kernel, **outputs):
        start = self.top, self.channels
        for name, count in outputs.items():
            self.top, self.channels = start
            self.weighted(name, count, kernel, relu=False)
            self.blobs[name][0] /= 1000
            self.blobs[name][1].zero_()

    def heads(self, classes, width, size):
        features, channels = self.top, self.channels
        self.weighted("rpn_conv1" if size == 6 else "rpn_conv/3x3", channels, 3)
        self.predictors(1, rpn_bbox_pred=36, rpn_cls_score=18)
        reshape = "reshape_param {{ shape {{ dim: 0 dim: {} dim: -1 dim: 0 }} }}".format
        self.layer("pairs", "Reshape", reshape(2))
        self.layer("rpn_softmax", "Softmax")
        self.layer("rpn_prob", "Reshape", reshape(18))
        anchors = "ratio: 0.5 ratio: 1 ratio: 2 scale: 8 scale: 16 scale: 32"
        bottoms = ["rpn_prob", "rpn_bbox_pred", "im_info"]
        self.layer(
            "rois", "Proposal", f"proposal_param {{ post_nms_topn: 330 {anchors} }}", bottoms
        )
        pooling = f"roi_pooling_param {{ pooled_w: {size} pooled_h: {size} spatial_scale: 0.0625 }}"
        self.layer("pooled", "ROIPooling", pooling, [features, "rois"])
        self.channels = channels * size * size
        scale_train = str(not self.scales_at_test_time).lower()
        for index in (6, 7):
            self.weighted(f"fc{index}", width)
            dropout = f"dropout_param {{ dropout_ratio: 0.5 scale_train: {scale_train} }}"
            self.layer(f"drop{index}", "Dropout", dropout)
        self.predictors(None, bbox_pred=4 * (classes + 1), cls_score=classes + 1)
        self.layer("cls_prob", "Softmax")

    def caffemodel(self):
        net = net_message()
        for name, tensors in self.blobs.items():
            layer = net.layer.add(name=name)
            for tensor in tensors:
                layer.blobs.add(data=[tensor.numpy().tobytes()]).shape.dim.extend(tensor.shape)
        for name in ("drop6", "drop7") if self.scales_at_test_time else ():
            net.layer.add(name=name, dropout={"ratio": 0.5, "scale_train": False})
        return net.SerializeToString()

    def forward(self, photo, outputs):
        image = cv2.imread(str(photo)).astype(np.float32)
        image -= MEANS
        scale = 600 / min(image.shape[:2])
        if round(scale * max(image.shape[:2])) > 1000:
            scale = 1000 / max(image.shape[:2])
        resized = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_LINEAR)
        files = ("\n".join(self.text).encode(), self.caffemodel())
        net = cv2.dnn.readNetFromCaffe(*(np.frombuffer(file, np.uint8) for file in files))
        net.enableWinograd(False)
        net.setInput(resized.transpose(2, 0, 1)[None], "data")
        net.setInput(np.array([[*resized.shape[:2], scale]], np.float32), "im_info")
        return image.shape[:2], scale, net.forward(outputs)

    def tuned(self):
        spreads = {"rpn_cls_score": 1.5, "rpn_bbox_pred": 0.15, "cls_score": 2, "bbox_pred": 0.1}
        *_, outputs = self.forward(CAT, list(spreads))
        for (name, spread), output in zip(spreads.items(), outputs, strict=True):
            gain, self.blobs[name][1] = standardise(torch.from_numpy(output), spread)
            self.blobs[name][0] *= gain
        self.blobs["cls_score"][1][0] += 5
        return self

    def predict(self, photo, threshold):
        """Detections as rows of (class id, score, four corners), and proposals, in image pixels."""
        (height, width), scale, outputs = self.forward(photo, ["rois", "cls_prob", "bbox_pred"])
        rois = outputs[0][:, 1:]
        large = np.flatnonzero((rois[:, 2:] - rois[:, :2] + 1).min(1) >= 16 * scale)[:300]
        proposals, scores, deltas = rois[large] / scale, outputs[1][large], outputs[2][large]
        size = proposals[:, 2:] - proposals[:, :2] + 1
        rows = []
        for class_id in range(1, scores.shape[1]):
            shift, growth = np.split(deltas[:, 4 * class_id : 4 * class_id + 4], 2, axis=1)
            centre, half = proposals[:, :2] + size * (0.5 + shift), size * np.exp(growth) / 2
            boxes = np.hstack([centre - half, centre + half]).clip(0, [width - 1, height - 1] * 2)
            rects = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2] + 1])
            kept = cv2.dnn.NMSBoxes(rects.tolist(), scores[:, class_id].tolist(), threshold, 0.3)
            rows += [[class_id, scores[row, class_id], *boxes[row]] for row in kept]
        return rows, proposals
