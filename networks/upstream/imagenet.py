"""`sd` and `shufflenet` on the backbone of one of torchvision's ImageNet ShuffleNetV2 classifiers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from networks import shufflenet
from networks.blocks import shuffled_order
from networks.builder import Builder
from networks.errors import NetworkError, brief
from networks.head import finish
from networks.layers import LEAKY, RELU, Conv
from networks.network import Network, Node
from networks.upstream.assembler import Norm

# torchvision's classifiers take (RGB - MEAN) / DEVIATION.
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TORCHVISION_EPSILON = 1e-5
ADDED_LAYERS = {"sd": True, "shufflenet": False}


def imagenet_weights(content: Any) -> dict[str, Tensor] | None:
    """ShuffleNetV2's state_dict, if that is what `read_torch_file` gave."""
    if not isinstance(content, dict):
        return None
    content = next(
        (content[key] for key in ("model", "state_dict") if isinstance(content.get(key), dict)), content
    )
    weights = {str(name).removeprefix("module."): tensor for name, tensor in content.items()}
    return weights if "stage2.0.branch1.0.weight" in weights else None


def from_imagenet(
    weights: dict[str, Tensor], architecture: str, class_names: Sequence[str], size: int, width: float = 1.0
) -> Network:
    """A detector whose backbone has the file's widths and computes its features. `width` scales the rest.

    The backbone keeps the ReLU that it was trained with. Its maps are then never negative, which is also
    what lets an added layer be the identity. Those layers get their batch norm from `with_batch_norm`.
    """
    if architecture not in ADDED_LAYERS:
        raise NetworkError(f"ShuffleNetV2 weights suit {' and '.join(ADDED_LAYERS)}, not {architecture}")
    net = Builder(RELU, width)
    try:
        stage2, stage3, stage4 = (2 * len(weights[f"stage{n}.0.branch1.2.weight"]) for n in (2, 3, 4))
        widths = shufflenet.WIDTHS.scaled(net.scaled)._replace(
            stem=len(weights["conv1.0.weight"]),
            stages=(stage2, stage3, stage4),
            closing=len(weights["conv5.0.weight"]),
        )
        features = shufflenet.backbone(net, widths, ADDED_LAYERS[architecture])
        net.nodes = [_as_identity(node) if node.name.startswith("added") else node for node in net.nodes]
        _load_backbone([node for node in net.nodes if not node.name.startswith("added")], weights, widths)
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise NetworkError(f"it is not torchvision's ShuffleNetV2, or is damaged ({brief(error)})") from error
    net.activation = LEAKY
    return finish(net, shufflenet.neck(net, features, widths), class_names, architecture, size)


def _as_identity(node: Node) -> Node:
    layer = Conv(**{**node.layer.arguments(), "norm": False})
    assert layer.conv.bias is not None
    torch.nn.init.dirac_(layer.conv.weight, layer.conv.groups)
    torch.nn.init.zeros_(layer.conv.bias)
    return node._replace(layer=layer)


def _torchvision_layers() -> list[tuple[str, int, int | None]]:
    """In the order of our backbone: each convolution's parent and index, and the stage that it reads."""
    layers: list[tuple[str, int, int | None]] = [("conv1", 0, None)]
    for stage, units in enumerate(shufflenet.STAGE_UNITS):
        previous, name = stage - 1 if stage else None, f"stage{stage + 2}"
        layers += [(f"{name}.0.branch1", 0, previous), (f"{name}.0.branch1", 2, previous)]
        for unit in range(units):
            branch = f"{name}.{unit}.branch2"
            layers += [(branch, 0, None if unit else previous), (branch, 3, None), (branch, 5, None)]
    return [*layers, ("conv5", 0, len(shufflenet.STAGE_UNITS) - 1)]


def _load_backbone(nodes: Sequence[Node], weights: dict[str, Tensor], widths: shufflenet.Widths) -> None:
    layers = [node.layer for node in nodes if isinstance(node.layer, Conv)]
    for layer, (parent, index, stage) in zip(layers, _torchvision_layers(), strict=True):
        weight = weights[f"{parent}.{index}.weight"].float()
        scale, bias, mean, variance = (
            weights[f"{parent}.{index + 1}.{name}"].float()
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        if parent == "conv1":
            weight = weight / torch.tensor(DEVIATION)[:, None, None]
            mean = mean + weight.sum((2, 3)) @ torch.tensor(MEAN)
        elif stage is not None:  # our stages leave out their last shuffle
            order = torch.tensor(shuffled_order(widths.stages[stage])).argsort()
            if layer.conv.groups > 1:
                weight, scale, bias, mean, variance = (
                    x[order] for x in (weight, scale, bias, mean, variance)
                )
            else:
                weight = weight[:, order]
        assert layer.norm is not None
        layer.conv.load_state_dict({"weight": weight})
        Norm(scale, bias, mean, variance, TORCHVISION_EPSILON).load_into(layer.norm)
