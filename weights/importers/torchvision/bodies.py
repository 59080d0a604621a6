"""Describing a recognised backbone: from its module where there is one, or else by its tensors."""

from collections.abc import Iterator, Sequence

from torch import nn

from frcnn.model.errors import ModelError
from frcnn.model.networks.backbones.borrowed import changed_stages, map_shapes
from frcnn.model.networks.backbones.classifiers import classifier_stages
from frcnn.model.networks.hints import weighted_layers
from frcnn.model.spec import Body, Change
from frcnn.weights.importers.tensors import Source
from frcnn.weights.importers.torchvision.recognition import Match
from frcnn.weights.importers.torchvision.trees import change_to, differences, kind_of, unsupported
from frcnn.weights.readers.modules import Recorded, record

LATERALS = "backbone.fpn.inner_blocks.{}.0"


def added_stages(match: Match, source: Source, module: Recorded | None) -> dict[str, str]:
    """Name the layers that follow the stages in `nn.Sequential(features, …)`, with their paths."""
    if match.root != "backbone.0":
        return {}
    if module:
        keys = list(module.children["backbone"].children)[1:]
    else:  # torchvision's own `mobilenet_backbone` adds one convolution.
        keys = ["1"] if "backbone.1" in source else []
    return {f"added_{key}": f"backbone.{key}" for key in keys}


def body_of_module(match: Match, source: Source, module: Recorded, groups: int) -> Body:
    """Read the returned stages, and each layer that differs from the classifier's."""
    holder = module.at(match.root)
    assert holder
    if kind_of(holder) not in ("Sequential", "IntermediateLayerGetter"):
        raise unsupported(match.root, holder)
    body = _plain_body(match, source)
    ours = record(changed_stages(body, match.resnet, groups)).children
    our_names = {path.rpartition(".")[2]: name for name, path in match.paths.items()}
    present = [our_names[key] for key in holder.children if key in our_names]
    if present != [name for name in ours if name in present]:
        raise ModelError(f"the layers of {match.root} are in an order that is not supported")

    changes: list[Change] = []
    for key, stage in holder.children.items():
        if name := our_names.get(key):
            changes += differences(stage, ours[name], match.paths[name], name)
        elif kind_of(stage) != "Identity":
            raise unsupported(f"{match.root}.{key}", stage)
    added = added_stages(match, source, module)
    reached = list(ours) if added else list(ours)[: list(ours).index(present[-1])]
    changes += [Change(layer=name, kind="Identity") for name in reached if name not in present]
    layers = dict(module.walk())
    changes += [change_to(layers[path], path, name) for name, path in added.items()]

    returned = [[*present, *added][-1]]
    if (keys := holder.attributes.get("return_layers")) is not None:
        returned = [our_names[key] for key in holder.children if key in keys and key in our_names]
    return body.model_copy(update={"returned": tuple(returned), "changes": tuple(changes)})


def body_of_tensors(match: Match, source: Source, groups: int) -> Body:
    """Take the likeliest stages, and change only what the tensors' shapes show."""
    body = _plain_body(match, source)
    stages = changed_stages(body, match.resnet, groups)
    first, stem = next(weighted_layers(stages))
    changes, kernel = [], source.shape(match.stem)[2:]
    if kernel != stem.weight.shape[2:]:
        changes.append(_convolution(first, kernel))

    present = []
    for name, layers in stages.named_children():
        if layers.state_dict() and not source.has_any(match.paths[name]):
            break
        present.append(name)
    for name, path in added_stages(match, source, None).items():
        outputs, inputs, *sides = source.shape(path)
        changes.append(_convolution(name, sides, in_channels=inputs, out_channels=outputs))
        present.append(name)

    returned = [present[-1]]
    if body.pyramid:
        returned = list(_stages_under_pyramid(match, source, present, groups))[::-1]
    return body.model_copy(update={"returned": tuple(returned), "changes": tuple(changes)})


def _plain_body(match: Match, source: Source) -> Body:
    """A norm that has weights but no running statistics is a group norm."""
    body = Body(name=match.name, returned=("",), pyramid=LATERALS.format(0) in source)
    inside = [name for name in source.tensors if name.startswith(f"{match.root}.")]
    has_statistics = any(name.endswith(".running_mean") for name in inside)
    has_norms = any(name.endswith(".weight") and source.tensors[name].dim() == 1 for name in inside)
    layers = classifier_stages(match.name, match.resnet).modules()
    is_replaced = not has_statistics and any(isinstance(x, nn.BatchNorm2d) for x in layers)
    return body.model_copy(update={"group_norm": has_norms and is_replaced})


def _convolution(layer: str, kernel: Sequence[int], **channels: int) -> Change:
    geometry = {"kernel_size": tuple(kernel), "padding": tuple(side // 2 for side in kernel)}
    return Change.model_validate({"layer": layer, "kind": "Conv2d"} | geometry | channels)


def _stages_under_pyramid(
    match: Match, source: Source, present: list[str], groups: int
) -> Iterator[str]:
    """Yield, from the top down, a stage with the channels that each lateral reads.

    torchvision picks the blocks that it marks with `_is_cn`. Other people pick the last stage at
    each stride.
    """
    stages = changed_stages(_plain_body(match, source), match.resnet, groups)
    shapes = map_shapes(stages)
    marked = {name for name, stage in stages.named_children() if getattr(stage, "_is_cn", False)}
    top = present[-1]
    yield top
    for lateral in source.series(LATERALS)[-2::-1]:
        channels = source.shape(lateral)[1]
        fitting = [n for n in present[: present.index(top)] if shapes[n].channels == channels]
        if not fitting:
            raise ModelError(f"no stage of {match.name} has the {channels} channels of {lateral}")
        finer = [name for name in fitting if shapes[name].stride < shapes[top].stride]
        top = ([name for name in fitting if name in marked] or finer or fitting)[-1]
        yield top
