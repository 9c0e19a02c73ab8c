"""Gives batch norm back to folded convolutions, so that a fused model can be fine-tuned."""

from collections.abc import Iterable

import torch
from torch import Tensor

from networks.layers import NORM_EPSILON, Conv
from networks.network import Network, Node


@torch.no_grad()
def with_batch_norm(network: Network, images: Iterable[Tensor]) -> Network:
    """The same function, with batch norm after every convolution but the predictions.

    The statistics are measured on `images`, each [n, 3, height, width], so that training mode gives the
    same outputs on pictures like them. They are not read if there is nothing to do.
    """
    bare = {
        name: layer
        for name, layer, _ in network.nodes
        if isinstance(layer, Conv) and layer.norm is None and name not in network.outputs
    }
    if not bare:
        return network
    moments: dict[torch.nn.Module, list[Tensor]] = {layer.conv: [] for layer in bare.values()}

    def measure(conv: torch.nn.Module, _: object, output: Tensor) -> None:
        moments[conv].append(torch.stack(torch.var_mean(output, (0, 2, 3), correction=0)).double())

    hooks = [conv.register_forward_hook(measure) for conv in moments]
    try:
        for batch in images:
            network.eval()(batch)
    finally:
        for hook in hooks:
            hook.remove()

    def replace(node: Node) -> Node:
        if node.name not in bare:
            return node
        variances, means = torch.stack(moments[bare[node.name].conv], 1)
        variance = variances.mean(0) + means.var(0, correction=0)
        return node._replace(layer=_normalised(bare[node.name], means.mean(0), variance))

    return network.rewired([replace(node) for node in network.nodes], network.outputs).eval()


def _normalised(folded: Conv, mean: Tensor, variance: Tensor) -> Conv:
    weight, bias = folded.folded()
    # Folding leaves filters of any length, and under batch norm their length sets how fast they learn.
    length = weight.flatten(1).norm(dim=1).clamp(min=1e-6)
    variance = variance / length**2
    layer = Conv(**{**folded.arguments(), "norm": True})
    state = {
        "conv.weight": weight / length[:, None, None, None],
        "norm.weight": length * (variance + NORM_EPSILON).sqrt(),
        "norm.bias": mean,
        "norm.running_mean": (mean - bias) / length,
        "norm.running_var": variance,
        "norm.num_batches_tracked": torch.tensor(0),
    }
    layer.load_state_dict(state)
    return layer
