"""`facebook/detr-resnet-50`: the trunk of `resnet50-lite`, and its teacher."""

from collections.abc import Mapping
from itertools import product

from torch import Tensor

from frcnn.model.networks.lite.detr import PUBLISHED
from frcnn.weights.importers.layers import take_resnet
from frcnn.weights.importers.tensors import Source

DECODER = r"model\.(decoder|query_position)|class_labels_classifier|bbox_predictor"
PERCEPTRON = {"expand": "fc1", "contract": "fc2", "final_norm": "final_layer_norm"}


def import_detr(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Its tensors under our network's names. The decoder is left out."""
    source = Source(tensors)
    source.drop(DECODER)
    _, layers = take_resnet(source, "model.backbone.conv_encoder.model.", f"{PUBLISHED}.resnet")
    layers[f"{PUBLISHED}.embed"] = source.take("model.input_projection")
    for index in range(6):
        for ours, theirs in (_attention("self_attn") | PERCEPTRON).items():
            layer = source.take(f"model.encoder.layers.{index}.{theirs}")
            layers[f"{PUBLISHED}.encoder.{index}.{ours}"] = layer
    return source.finish(layers)


def import_decoder(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors of its decoder, under the teacher's names."""
    source = Source(tensors)
    source.drop(f"(?!{DECODER})")
    layers = {
        "queries": {"weight": source.take("model.query_position_embeddings")["weight"]},
        "norm": source.take("model.decoder.layernorm"),
        "classes": source.take("class_labels_classifier"),
        **{f"boxes.{2 * n}": source.take(f"bbox_predictor.layers.{n}") for n in range(3)},
    }
    parts = {"among": _attention("self_attn"), "across": _attention("encoder_attn") | PERCEPTRON}
    for index, (part, names) in product(range(6), parts.items()):
        for ours, theirs in names.items():
            layers[f"{part}.{index}.{ours}"] = source.take(f"model.decoder.layers.{index}.{theirs}")
    return source.finish(layers)


def _attention(name: str) -> dict[str, str]:
    parts = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj"}
    linears = {ours: f"{name}.{theirs}" for ours, theirs in parts.items()}
    return linears | {"attention_norm": f"{name}_layer_norm"}
