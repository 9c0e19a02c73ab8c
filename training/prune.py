"""Structured channel pruning, on Torch-Pruning."""

import copy
import logging

import torch
import torch_pruning

from edge.errors import UserError
from networks.layers import Gather
from networks.network import Network

log = logging.getLogger("yolov7sd")

CHANNEL_STEP = 8  # widths stay multiples of this, which vector units and tensor cores want
ROUNDS = 100  # each removes about a hundredth of the channels, so the target is met closely
MOST_OF_A_LAYER = 0.85


def prune(network: Network, operations: float) -> Network:
    """A copy without its least important channels, costing at most the share `operations` of the original.

    Importance is the size of a channel's weights in every layer that it touches, relative to its neighbours'.
    """
    network = copy.deepcopy(network.for_inference()).requires_grad_(True)
    if any(isinstance(node.layer, Gather) for node in network.nodes):
        raise UserError(
            f"{network.architecture} cannot be pruned, because its channel shuffles fix every width: "
            "train it with a smaller --width"
        )
    side = 2 * max(network.strides)
    parameters, original = network.cost((side, side))
    pruner = torch_pruning.pruner.BasePruner(
        network,
        torch.zeros(1, 3, side, side),
        torch_pruning.importance.GroupMagnitudeImportance(p=2),
        global_pruning=True,
        pruning_ratio=0.99,
        max_pruning_ratio=MOST_OF_A_LAYER,
        iterative_steps=ROUNDS,
        round_to=CHANNEL_STEP,
        ignored_layers=[network.layers[name] for name in network.outputs],
    )
    for _ in range(ROUNDS):
        pruner.step()
        left, multiply_adds = network.cost((side, side))
        share = multiply_adds / original
        if share <= operations:
            log.info(
                f"pruned from {parameters:,} to {left:,} parameters, and to {share:.1%} of the operations"
            )
            return network
    raise UserError(
        f"pruning can bring this network to {share:.0%} of its operations, but not to {operations:.0%}"
    )
