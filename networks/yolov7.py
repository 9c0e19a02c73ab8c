"""The YOLOv7 family (Wang, Bochkovskiy and Liao, 2022). Widths are written before `Builder.scaled`."""

from collections.abc import Callable, Sequence

from networks.blocks import elan, pooled_downsample, pooling_pyramid, sppcspc
from networks.builder import Builder, Feature

# Which 3x3 layers of an ELAN feed its join: every second one, or in the neck's ELAN-W all of them.
ELAN, ELAN_W = (2, 4), (1, 2, 3, 4)
DEEP_ELAN, DEEP_ELAN_W = (2, 4, 6), (1, 2, 3, 4, 5, 6)
TINY_ELAN = (1, 2)

Step = Callable[[Feature, int], Feature]  # from a feature map and the level that it is to serve


def tiny(net: Builder) -> list[Feature]:
    widths = (64, 128, 256)  # of the neck, at strides 8, 16 and 32

    def block(x: Feature, out: int) -> Feature:
        return _elan(net, x, out // 2, out, out // 2, TINY_ELAN)

    with net.scope("stem"):
        x = block(_conv3(net, _conv3(net, net.image, 32, 2), 64, 2), 64)
    features = []
    for number, width in enumerate(widths, start=3):
        with net.scope(f"stage{number}"):
            x = block(net.max_pool(x, 2, 2), 2 * width)
        features.append(x)
    with net.scope("sppcsp"):
        top = net.scaled(widths[-1])
        bypass = net.conv(x, top)
        pooled = net.conv(net.concat(*reversed(pooling_pyramid(net, net.conv(x, top)))), top)
        features[-1] = net.conv(net.concat(pooled, bypass), top)
    _, levels = _neck(
        net,
        features,
        widths,
        merge=lambda x, level: block(x, widths[level]),
        shrink=lambda x, level: _conv3(net, x, widths[level], 2),
    )
    with net.scope("head"):
        return [_conv3(net, x, 2 * width) for x, width in zip(levels, widths, strict=True)]


def standard(net: Builder, compound: bool = False) -> list[Feature]:
    """`compound` gives YOLOv7-X: each ELAN is 1.5 times as deep, and each transition 1.25 times as wide."""
    taps = DEEP_ELAN if compound else ELAN

    def transition(channels: int) -> int:
        return channels * 5 // 4 if compound else channels

    def shrink(x: Feature, out: int) -> Feature:
        return pooled_downsample(net, x, net.scaled(out // 2), net.scaled(out // 2))

    with net.scope("stem"):
        x = net.image
        for channels, stride in ((32, 1), (64, 2), (64, 1), (128, 2)):
            x = _conv3(net, x, transition(channels), stride)
        x = _elan(net, x, 64, transition(256), 64, taps)
    features = []
    for number, (entry, hidden, out) in enumerate([(256, 128, 512), (512, 256, 1024), (1024, 256, 1024)], 3):
        with net.scope(f"stage{number}"):
            x = _elan(net, shrink(x, transition(entry)), hidden, transition(out), hidden, taps)
        features.append(x)

    hiddens = (128, 256, 512)
    widths = [transition(hidden) for hidden in hiddens]

    def merge(x: Feature, level: int) -> Feature:
        hidden = hiddens[level]
        if compound:
            return _elan(net, x, hidden, widths[level], hidden, taps)
        return _elan(net, x, hidden, widths[level], hidden // 2, ELAN_W)

    features[-1] = _sppcspc(net, x, widths[-1])
    _, levels = _neck(net, features, widths, merge, lambda x, level: shrink(x, widths[level]))
    with net.scope("head"):
        return [
            _conv3(net, x, 2 * width) if compound else net.repconv(x, net.scaled(2 * width))
            for x, width in zip(levels, widths, strict=True)
        ]


def four_level(net: Builder, extended: bool = False) -> list[Feature]:
    """YOLOv7-W6, or with `extended` the E-ELAN model YOLOv7-E6E: four lead levels, then four auxiliary."""
    backbone_taps, neck_taps = (DEEP_ELAN, DEEP_ELAN_W) if extended else (ELAN, ELAN_W)

    def transition(channels: int) -> int:
        return channels * 5 // 4 if extended else channels

    def block(x: Feature, hidden: int, out: int, chain: int, taps: Sequence[int]) -> Feature:
        first = _elan(net, x, hidden, out, chain, taps)
        # E-ELAN's expand, shuffle and merge come to the sum of two ELANs side by side.
        return net.sum(first, _elan(net, x, hidden, out, chain, taps)) if extended else first

    def shrink(x: Feature, out: int) -> Feature:
        if extended:
            return pooled_downsample(net, x, x.channels, net.scaled(out) // 2)
        return _conv3(net, x, out, 2)

    with net.scope("stem"):
        # The paper's ReOrg and the 3x3 after it are exactly one 6x6 convolution of stride 2.
        x = net.conv(net.image, net.scaled(transition(64)), 6, 2)
    features = []
    for number, hidden in enumerate((64, 128, 256, 384, 512), start=2):
        with net.scope(f"stage{number}"):
            out = transition(2 * hidden)
            x = block(shrink(x, out), hidden, out, hidden, backbone_taps)
        features.append(x)

    hiddens = (128, 256, 384, 512)
    widths = [transition(hidden) for hidden in hiddens]
    top_down, levels = _neck(
        net,
        [*features[1:-1], _sppcspc(net, x, widths[-1])],
        widths,
        merge=lambda x, level: block(x, hiddens[level], widths[level], hiddens[level] // 2, neck_taps),
        shrink=lambda x, level: shrink(x, widths[level]),
    )
    with net.scope("head"):
        lead = [_conv3(net, x, 2 * width) for x, width in zip(levels, widths, strict=True)]
    with net.scope("auxiliary"):
        return lead + [_conv3(net, x, out) for x, out in zip(top_down, (320, 640, 960, 1280), strict=True)]


def _neck(
    net: Builder, features: Sequence[Feature], widths: Sequence[int], merge: Step, shrink: Step
) -> tuple[list[Feature], list[Feature]]:
    """PaFPN: each level after the pass from coarse to fine, and after the pass back. Finest first."""
    top_down = list(features)
    for level in reversed(range(len(features) - 1)):
        with net.scope(f"up{8 << level}"):
            width = net.scaled(widths[level])
            above = net.upsample(net.conv(top_down[level + 1], width))
            top_down[level] = merge(net.concat(net.conv(features[level], width), above), level)
    levels = top_down[:1]
    for level in range(1, len(features)):
        with net.scope(f"down{8 << level}"):
            levels.append(merge(net.concat(shrink(levels[-1], level), top_down[level]), level))
    return top_down, levels


def _conv3(net: Builder, x: Feature, out: int, stride: int = 1) -> Feature:
    return net.conv(x, net.scaled(out), 3, stride)


def _elan(net: Builder, x: Feature, hidden: int, out: int, chain: int, taps: Sequence[int]) -> Feature:
    return elan(net, x, net.scaled(hidden), net.scaled(out), net.scaled(chain), taps)


def _sppcspc(net: Builder, x: Feature, out: int) -> Feature:
    with net.scope("sppcspc"):
        return sppcspc(net, x, net.scaled(out), net.scaled(out))
