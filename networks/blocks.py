"""The blocks that the architectures share."""

from collections.abc import Sequence

from networks.builder import Builder, Feature


def elan(net: Builder, x: Feature, hidden: int, out: int, chain: int, taps: Sequence[int]) -> Feature:
    """Two 1x1 branches and a run of 3x3 layers of width `chain` on the second, joined by a 1x1.

    `taps` lists which of the 3x3 layers, counted from 1, feed the join.
    """
    bypass = net.conv(x, hidden)
    steps = [net.conv(x, hidden)]
    for _ in range(max(taps)):
        steps.append(net.conv(steps[-1], chain, 3))
    tapped = [steps[depth] for depth in sorted(taps, reverse=True)]
    return net.conv(net.concat(*tapped, steps[0], bypass), out)


def pooled_downsample(net: Builder, x: Feature, hidden: int, half: int) -> Feature:
    """YOLOv7's MP block: halves the map by a strided 3x3 and by a max pool, each giving `half` channels."""
    pooled = net.conv(net.max_pool(x, 2, 2), half)
    return net.concat(net.conv(net.conv(x, hidden), half, 3, 2), pooled)


def pooling_pyramid(net: Builder, x: Feature) -> list[Feature]:
    """`x` and its maxima over 5, 9 and 13 cells. Three 5x5 pools in a row give those exactly, for less."""
    levels = [x]
    for _ in range(3):
        levels.append(net.max_pool(levels[-1], 5, 1))
    return levels


def sppcspc(net: Builder, x: Feature, hidden: int, out: int) -> Feature:
    """Spatial pyramid pooling inside a cross-stage partial block."""
    y = net.conv(net.conv(net.conv(x, hidden), hidden, 3), hidden)
    y = net.conv(net.conv(net.concat(*pooling_pyramid(net, y)), hidden), hidden, 3)
    return net.conv(net.concat(y, net.conv(x, hidden)), out)


def depthwise_separable(net: Builder, x: Feature, out: int, stride: int = 1) -> Feature:
    return net.conv(net.depthwise(x, stride), out)


def shuffled_order(channels: int) -> list[int]:
    """Where each channel of a shuffle's result comes from: the two halves, interleaved."""
    return [index // 2 + index % 2 * (channels // 2) for index in range(channels)]


def shuffle_stage(net: Builder, x: Feature, channels: int, units: int) -> Feature:
    """A ShuffleNetV2 stage: a unit that halves the map, then units that work on half the channels.

    The last unit's shuffle is left out: whatever reads the stage absorbs it in the order of its weights.
    """
    half = channels // 2
    shuffled = shuffled_order(channels)
    x = net.concat(depthwise_separable(net, x, half, 2), depthwise_separable(net, net.conv(x, half), half, 2))
    for _ in range(units - 1):
        kept, active = net.gather(x, shuffled[:half]), net.gather(x, shuffled[half:])
        x = net.concat(kept, depthwise_separable(net, net.conv(active, half), half))
    return x
