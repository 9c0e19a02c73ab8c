"""Lets blocks be written as plain functions from feature maps to feature maps."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from networks.errors import NetworkError
from networks.layers import Concat, Conv, Gather, Layer, MaxPool, RepConv, Sum, Upsample
from networks.network import IMAGE, Node

CHANNEL_MULTIPLE = 8
MAX_WIDTH = 8.0


class Feature(NamedTuple):
    """A feature map that a node will produce."""

    name: str
    channels: int


class Builder:
    """Collects nodes, named after the scope that they were added in: `stage2_conv0`, `stage2_conv1`, ..."""

    image = Feature(IMAGE, 3)

    def __init__(self, activation: str, width: float = 1.0) -> None:
        if not 0 < width <= MAX_WIDTH:
            raise NetworkError(f"the width is a multiplier above 0 and up to {MAX_WIDTH:g}, not {width:g}")
        self.activation = activation
        self.width = width
        self.nodes: list[Node] = []
        self._scope: list[str] = []
        self._uses: Counter[str] = Counter()

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        self._scope.append(name)
        yield
        self._scope.pop()

    def scaled(self, channels: int) -> int:
        """An architecture's nominal channel count at this builder's width."""
        return math.ceil(channels * self.width / CHANNEL_MULTIPLE) * CHANNEL_MULTIPLE

    def add(self, layer: Layer, inputs: Sequence[Feature], channels: int) -> Feature:
        stem = "_".join([*self._scope, layer.kind])
        name = f"{stem}{self._uses[stem]}"
        self._uses[stem] += 1
        self.nodes.append(Node(name, layer, tuple(feature.name for feature in inputs)))
        return Feature(name, channels)

    def conv(self, x: Feature, channels: int, kernel: int = 1, stride: int = 1) -> Feature:
        return self.add(Conv(x.channels, channels, kernel, stride, activation=self.activation), [x], channels)

    def depthwise(self, x: Feature, stride: int = 1) -> Feature:
        """3x3 with no activation, as in ShuffleNetV2."""
        return self.add(Conv(x.channels, x.channels, 3, stride, x.channels, None), [x], x.channels)

    def repconv(self, x: Feature, channels: int) -> Feature:
        layer = RepConv(x.channels, channels, identity=x.channels == channels, activation=self.activation)
        return self.add(layer, [x], channels)

    def max_pool(self, x: Feature, kernel: int, stride: int) -> Feature:
        return self.add(MaxPool(kernel, stride), [x], x.channels)

    def upsample(self, x: Feature) -> Feature:
        return self.add(Upsample(), [x], x.channels)

    def concat(self, *parts: Feature) -> Feature:
        return self.add(Concat(), parts, sum(part.channels for part in parts))

    def sum(self, first: Feature, second: Feature) -> Feature:
        return self.add(Sum(), [first, second], first.channels)

    def gather(self, x: Feature, channels: Sequence[int]) -> Feature:
        return self.add(Gather(channels), [x], len(channels))
