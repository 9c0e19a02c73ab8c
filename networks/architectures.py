"""The architectures by name."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from networks import shufflenet, yolov7
from networks.builder import Builder, Feature
from networks.errors import NetworkError
from networks.head import finish
from networks.layers import LEAKY, SILU
from networks.network import Network


class Architecture(NamedTuple):
    body: Callable[[Builder], list[Feature]]  # the lead levels, then any auxiliary ones
    activation: str
    levels: int = 3
    implicit: bool = False


ARCHITECTURES = {
    "sd": Architecture(partial(shufflenet.body, widths=shufflenet.WIDTHS), LEAKY),
    "shufflenet": Architecture(partial(shufflenet.body, widths=shufflenet.WIDTHS, added_layers=False), LEAKY),
    "yolov7-tiny": Architecture(yolov7.tiny, LEAKY, implicit=True),
    "yolov7": Architecture(yolov7.standard, SILU, implicit=True),
    "yolov7-x": Architecture(partial(yolov7.standard, compound=True), SILU, implicit=True),
    "yolov7-w6": Architecture(yolov7.four_level, SILU, levels=4, implicit=True),
    "yolov7-e6e": Architecture(partial(yolov7.four_level, extended=True), SILU, levels=4, implicit=True),
}


def build_network(
    architecture: str, class_names: Sequence[str], size: int = 320, width: float = 1.0
) -> Network:
    """A network with fresh weights, to be trained at `size` pixels. `width` multiplies its channels."""
    if architecture not in ARCHITECTURES:
        raise NetworkError(
            f"there is no architecture {architecture!r}: choose from {', '.join(ARCHITECTURES)}"
        )
    body, activation, levels, implicit = ARCHITECTURES[architecture]
    net = Builder(activation, width)
    return finish(net, body(net), class_names, architecture, size, levels, implicit)
