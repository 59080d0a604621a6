"""torchvision's own Faster R-CNN, as a reference."""

import torch
from PIL import Image
from torchvision.models import detection
from torchvision.transforms.functional import to_tensor

from tests.references.seeded import seed, tune
from tests.support import PHOTOS


def build(builder, **options):
    """One of `torchvision.models.detection`'s models, with seeded weights."""
    return seeded(getattr(detection, builder)(weights=None, weights_backbone=None, **options))


def seeded(model):
    """Each batch norm also takes the statistics of the photographs, as training would give it."""

    def measure(norm, inputs):
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance + 0.1 * variance.mean())

    norms = [module for module in model.modules() if hasattr(module, "running_var")]
    hooks = [norm.register_forward_pre_hook(measure) for norm in norms]
    tune(seed(model), lambda: model([collage()[: len(model.transform.image_mean)]]))
    for hook in hooks:
        hook.remove()
    return model


def collage():
    """A strip of each photograph."""
    return torch.cat([to_tensor(Image.open(photo).resize((150, 400))) for photo in PHOTOS], 2)


@torch.no_grad()
def predict(model, photo):
    """Rows of (class id, score, xmin, ymin, xmax, ymax)."""
    mode = "L" if len(model.transform.image_mean) == 1 else "RGB"
    (found,) = model([to_tensor(Image.open(photo).convert(mode))])
    return torch.cat(
        [found["labels"][:, None], found["scores"][:, None], found["boxes"]], 1
    ).tolist()
