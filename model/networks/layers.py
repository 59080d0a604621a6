"""Building blocks that the networks share."""

from torch import nn

from frcnn.model.networks.hints import Hint, hinted


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    """A convolution padded so that only its stride changes the map's size."""
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, groups=groups)


def dense_predictor(inputs: int, outputs: int) -> nn.Linear:
    """A last layer. It costs little and would lose most in int8, so it stays in floats."""
    return hinted(nn.Linear(inputs, outputs), Hint.PREDICTOR | Hint.FLOAT)
