"""The region proposal network."""

from torch import Tensor, nn

from frcnn.model.networks.hints import Hint, hinted
from frcnn.model.networks.layers import conv
from frcnn.model.spec import Spec


class RpnHead(nn.Module):
    """Turns a (B, C, H, W) map into (B, A, H, W) objectness logits and (B, 4A, H, W) offsets."""

    def __init__(self, spec: Spec):
        super().__init__()
        shape, channels = spec.architecture, spec.architecture.channels
        self.anchors = spec.anchors.per_cell
        self.softmax = shape.rpn_softmax
        logits = self.anchors * (2 if self.softmax else 1)
        convs = nn.ModuleList(conv(channels, channels, 3) for _ in range(shape.rpn_convs))
        self.convs = hinted(convs, Hint.SHARED_INPUT)
        self.scores = hinted(conv(channels, logits, 1), Hint.PREDICTOR)
        self.deltas = hinted(conv(channels, self.anchors * 4, 1), Hint.PREDICTOR)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        for layer in self.convs:
            x = layer(x).relu()
        scores = self.scores(x)
        if self.softmax:  # Background channels first. Their softmax is this difference's sigmoid.
            scores = scores[:, self.anchors :] - scores[:, : self.anchors]
        return scores, self.deltas(x)
