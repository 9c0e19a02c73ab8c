"""The prediction layers, which turn a body into a detector."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from networks.builder import Builder, Feature
from networks.layers import Conv, Convolution, ImplicitConv
from networks.network import BOX_FIELDS, Network, Node

ANCHORS_PER_LEVEL = 3
OBJECTS_PER_IMAGE = 8  # the prior for objectness, per level


def default_anchors(strides: Sequence[int]) -> Tensor:
    """[levels, 3, 2]: a tall, a square and a wide box of about four cells. Training fits better ones."""
    shapes = torch.tensor([[2.8, 5.6], [4.0, 4.0], [5.6, 2.8]])
    return torch.stack([shapes * stride for stride in strides])


def has_fitted_anchors(network: Network) -> bool:
    """False while a network has the placeholders that it was built with."""
    return not torch.equal(network.anchors.cpu(), default_anchors(network.strides))


def finish(
    net: Builder,
    features: Sequence[Feature],
    class_names: Sequence[str],
    architecture: str,
    size: int,
    levels: int = 3,
    implicit: bool = False,
) -> Network:
    """Put a prediction layer on each feature map: `levels` lead ones, finest first, then any auxiliary."""
    channels = ANCHORS_PER_LEVEL * (BOX_FIELDS + len(class_names))

    def prediction(x: Feature, is_lead: bool) -> Convolution:
        if implicit and is_lead:
            return ImplicitConv(x.channels, channels)
        return Conv(x.channels, channels, activation=None, norm=False)

    with net.scope("predict"):
        outputs = [
            net.add(prediction(x, index < levels), [x], channels).name for index, x in enumerate(features)
        ]
    network = Network(net.nodes, outputs, torch.empty(levels, 0), class_names, architecture, size)
    network.anchors = default_anchors(network.strides)
    for name, stride in zip(outputs, itertools.cycle(network.strides)):
        set_priors(network.layers[name], len(class_names), cells=(size / stride) ** 2)
    return network


@torch.no_grad()
def with_classes(network: Network, class_names: Sequence[str]) -> Network:
    """The same network predicting other classes. It keeps boxes, objectness and classes of one name."""
    if list(class_names) == network.class_names:
        return network
    known = {name.casefold(): index for index, name in enumerate(network.class_names)}
    anchors, old_fields = network.anchors.shape[1], BOX_FIELDS + len(network.class_names)
    kept = {field: field for field in range(BOX_FIELDS)}
    if len(known) > 1:  # a lone class's output is never trained
        kept |= {
            BOX_FIELDS + index: BOX_FIELDS + known[name.casefold()]
            for index, name in enumerate(class_names)
            if name.casefold() in known
        }

    def replace(node: Node) -> Node:
        if node.name not in network.outputs:
            return node
        old = node.layer
        assert isinstance(old, Convolution)
        new = Conv(
            old.conv.in_channels, anchors * (BOX_FIELDS + len(class_names)), activation=None, norm=False
        )
        set_priors(new, len(class_names), cells=1)
        for fresh, trained in zip(new.conv.parameters(), old.folded(), strict=True):
            rows = fresh.view(anchors, BOX_FIELDS + len(class_names), -1)
            rows[:, list(kept)] = trained.view(anchors, old_fields, -1)[:, list(kept.values())].float()
        return node._replace(layer=new)

    changed = network.rewired([replace(node) for node in network.nodes], network.outputs)
    changed.class_names = list(class_names)
    return changed


@torch.no_grad()
def set_priors(prediction: torch.nn.Module, classes: int, cells: float) -> None:
    """Start by predicting anchor-sized boxes and an almost empty scene."""
    assert isinstance(prediction, Convolution) and prediction.conv.bias is not None
    bias = prediction.conv.bias.zero_().view(-1, BOX_FIELDS + classes)
    bias[:, 4] = math.log(min(OBJECTS_PER_IMAGE / cells / len(bias), 0.02))
    bias[:, BOX_FIELDS:] = -math.log(classes)
    prediction.conv.weight.mul_(0.1)
