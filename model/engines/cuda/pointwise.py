"""1×1 convolutions as matrix products, which suit a GPU better.

cuBLAS adds the bias as it writes, where a convolution needs a second pass over its output. It also
takes a new shape at once, where cuDNN plans for each. cuDNN's own fused layers are no use here:
their ReLU turns NaN into 0, which would hide an overflow.
"""

from torch import Tensor, nn
from torch.nn import functional


class _Pointwise(nn.Module):
    """Takes and gives (B, C, H, W) maps, and copies none that is stored channels-last."""

    def __init__(self, layer: nn.Conv2d):
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        down, across = self.layer.stride
        cells = x.permute(0, 2, 3, 1)[:, ::down, ::across]
        rows = functional.linear(cells.flatten(0, 2), self.layer.weight.flatten(1), self.layer.bias)
        return rows.view(*cells.shape[:3], -1).permute(0, 3, 1, 2)


def use_matrix_products(module: nn.Module) -> None:
    """Replace, in place, each plain 1×1 convolution."""
    for name, layer in list(module.named_modules()):
        is_pointwise = isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1)
        if is_pointwise and layer.groups == 1 and layer.padding == (0, 0):
            module.set_submodule(name, _Pointwise(layer))
