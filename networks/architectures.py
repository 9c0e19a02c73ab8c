"""The architectures by name."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from networks import shufflenet
from networks.builder import Builder, Feature
from networks.errors import NetworkError
from networks.head import finish
from networks.layers import LEAKY
from networks.network import Network


class Architecture(NamedTuple):
    body: Callable[[Builder], list[Feature]]
    activation: str


ARCHITECTURES = {
    "sd": Architecture(partial(shufflenet.body, widths=shufflenet.WIDTHS), LEAKY),
    "shufflenet": Architecture(partial(shufflenet.body, widths=shufflenet.WIDTHS, added_layers=False), LEAKY),
}


def build_network(architecture: str, class_names: Sequence[str], size: int = 320) -> Network:
    """A network with fresh weights, to be trained at `size` pixels."""
    if architecture not in ARCHITECTURES:
        raise NetworkError(
            f"there is no architecture {architecture!r}: choose from {', '.join(ARCHITECTURES)}"
        )
    body, activation = ARCHITECTURES[architecture]
    net = Builder(activation)
    return finish(net, body(net), class_names, architecture, size)
