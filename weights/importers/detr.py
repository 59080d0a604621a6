"""The ResNet and the encoder of `facebook/detr-resnet-50`, which `resnet50-lite` stands on."""

from collections.abc import Mapping

from torch import Tensor

from frcnn.model.networks.detr import PUBLISHED
from frcnn.weights.importers.layers import take_resnet
from frcnn.weights.importers.tensors import Source

ENCODER_NAMES = {
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "output": "self_attn.out_proj",
    "attention_norm": "self_attn_layer_norm",
    "expand": "fc1",
    "contract": "fc2",
    "final_norm": "final_layer_norm",
}


def import_detr(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Its tensors under our network's names. The decoder is left out."""
    source = Source(tensors)
    source.drop(r"model\.(decoder|query_position)|class_labels_classifier|bbox_predictor")
    _, layers = take_resnet(source, "model.backbone.conv_encoder.model.", f"{PUBLISHED}.resnet")
    layers[f"{PUBLISHED}.embed"] = source.take("model.input_projection")
    for index in range(6):
        for ours, theirs in ENCODER_NAMES.items():
            layer = source.take(f"model.encoder.layers.{index}.{theirs}")
            layers[f"{PUBLISHED}.encoder.{index}.{ours}"] = layer
    return source.finish(layers)
