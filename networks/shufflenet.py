"""YOLOv7-SD: YOLOv7's neck and heads on a ShuffleNetV2 backbone with added depthwise separable layers."""

from collections.abc import Callable
from typing import Any, NamedTuple

from networks.blocks import depthwise_separable, elan, shuffle_stage, sppcspc
from networks.builder import Builder, Feature

STAGE_UNITS = (4, 8, 4)


class Widths(NamedTuple):
    stem: int
    stages: tuple[int, int, int]  # strides 8, 16, 32
    closing: int
    pooling: int  # inside SPPCSPC
    branches: tuple[int, int, int]  # inside the neck's ELAN blocks, at strides 8, 16, 32
    neck: tuple[int, int, int]  # out of them
    heads: tuple[int, int, int]

    def scaled(self, scale: Callable[[int], int]) -> "Widths":
        fields: list[Any] = [
            scale(field) if isinstance(field, int) else tuple(map(scale, field)) for field in self
        ]
        return Widths(*fields)


# Chosen by timing and training candidates: see docs/network.md. Each half of a stage, and each ELAN branch,
# is a multiple of 16 channels, which is one AVX-512 register.
WIDTHS = Widths(
    stem=16,
    stages=(32, 96, 192),
    closing=128,
    pooling=48,
    branches=(16, 32, 48),
    neck=(16, 48, 96),
    heads=(32, 64, 96),
)


def backbone(net: Builder, widths: Widths, added_layers: bool) -> list[Feature]:
    """Features at strides 8, 16 and 32. The added layers widen the receptive field from 527 to 647 px."""

    def widen_field(x: Feature) -> Feature:
        with net.scope("added"):
            return depthwise_separable(net, x, x.channels) if added_layers else x

    with net.scope("stem"):
        x = net.max_pool(net.conv(net.image, widths.stem, 3, 2), 3, 2)
    x = widen_field(x)
    features = []
    for number, (channels, units) in enumerate(zip(widths.stages, STAGE_UNITS, strict=True), start=2):
        with net.scope(f"stage{number}"):
            x = shuffle_stage(net, x, channels, units)
        x = widen_field(x)
        features.append(x)
    with net.scope("closing"):
        return [*features[:2], net.conv(x, widths.closing)]


def body(net: Builder, widths: Widths, added_layers: bool = True) -> list[Feature]:
    """The features that the prediction layers read, at strides 8, 16 and 32."""
    if net.width != 1:
        widths = widths.scaled(net.scaled)
    return neck(net, backbone(net, widths, added_layers), widths)


def neck(net: Builder, features: list[Feature], widths: Widths) -> list[Feature]:
    c3, c4, c5 = features
    fine, middle, coarse = widths.neck

    def merge(level: int, *parts: Feature) -> Feature:
        branch = widths.branches[level]
        return elan(net, net.concat(*parts), branch, widths.neck[level], branch, taps=(1, 2))

    with net.scope("sppcspc"):
        top = sppcspc(net, c5, widths.pooling, coarse)
    with net.scope("up16"):
        up16 = merge(1, c4, net.upsample(net.conv(top, middle)))
    with net.scope("up8"):
        p3 = merge(0, c3, net.upsample(net.conv(up16, fine)))
    with net.scope("down16"):
        p4 = merge(1, net.conv(p3, fine, 3, 2), up16)
    with net.scope("down32"):
        p5 = merge(2, net.conv(p4, middle, 3, 2), top)
    with net.scope("head"):
        return [net.repconv(x, out) for x, out in zip((p3, p4, p5), widths.heads, strict=True)]
