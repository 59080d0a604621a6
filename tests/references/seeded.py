"""Seeded weights that behave like trained ones: signals keep their size, and boxes come out."""

import json
import re
import zlib

import numpy as np
import torch

# The spread that each predictor's outputs are scaled to, by the end of its name.
SPREADS = {
    r"(cls_logits|objectness_logits|rpn_cls)": 2.0,
    r"(head\.bbox_pred|anchor_deltas|rpn_reg)": 0.25,
    r"(cls_score|fc_cls)": 2.0,
    r"(predictor\.bbox_pred|fc_reg)": 1.0,
}
LAST_NORM = re.compile(r"(bn3|conv3\.norm|block\.[23]\.1)\.weight")


def seeded_tensor(name, shape):
    """Depends on the name and shape alone. NumPy promises never to change `RandomState`."""
    rng = np.random.RandomState(zlib.crc32(name.encode()))
    if name.endswith("layer_scale"):
        values = rng.uniform(0.1, 0.3, shape)
    elif len(shape) > 1:
        values = rng.uniform(-1, 1, shape) * np.sqrt(4.5 / np.prod(shape[1:]))
    elif name.endswith(("weight", "running_var")):
        values = rng.uniform(0.7, 1.3, shape) * (0.4 if LAST_NORM.search(name) else 1)
    else:
        values = rng.uniform(-0.1, 0.1, shape)
    return torch.from_numpy(values.astype(np.float32))


def seed(model):
    """Fill a reference framework's model with seeded tensors."""
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(seeded_tensor(name, tuple(tensor.shape)))
    return model.eval().requires_grad_(False)


def replayed(path):
    """A recording of another framework, and the tensors that it ran on."""
    recording = json.loads(path.read_text())
    tensors = {name: seeded_tensor(name, shape) for name, shape in recording["shapes"].items()}
    for layer, tuning in recording["tuning"].items():
        tensors[f"{layer}.weight"] *= tuning["gain"]
        tensors[f"{layer}.bias"] = torch.tensor(tuning["bias"])
    return recording, tensors


def standardise(output, spread):
    """The gain and the bias that give a bias-free layer's `output` zero mean and this spread."""
    rows = output.movedim(1, -1).flatten(0, -2)
    gain = spread / (rows - rows.mean(0)).std()
    return gain.item(), -gain * rows.mean(0)


def tune(model, run, background=0):
    """Scale the four predictors while `run` passes a photograph through. Returns what was done."""
    done = {}

    def hook(name, spread):
        def rescale(layer, inputs, _):
            if name not in done:
                layer.bias.zero_()
                gain, bias = standardise(layer.forward(*inputs), spread)
                if name.endswith(("cls_score", "fc_cls")):
                    bias[background] += 3 + np.log(len(bias))
                layer.weight.mul_(gain)
                layer.bias.copy_(bias)
                done[name] = {"gain": gain, "bias": bias.tolist()}
            return layer.forward(*inputs)

        return rescale

    hooks = [
        layer.register_forward_hook(hook(name, spread))
        for name, layer in model.named_modules()
        for pattern, spread in SPREADS.items()
        if re.search(f"{pattern}$", name)
    ]
    run()
    for handle in hooks:
        handle.remove()
    return done
