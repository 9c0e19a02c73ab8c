"""The layers that every network is made of. Tensors are [batch, channels, height, width]."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from networks.errors import NetworkError

LEAKY = "leaky_relu"
RELU = "relu"
SILU = "silu"
LEAKY_SLOPE = 0.1
NORM_EPSILON = 1e-3

LAYER_KINDS: dict[str, type["Layer"]] = {}


class Layer(nn.Module):
    """A layer that `LAYER_KINDS[kind](**arguments())` builds again. Kinds and arguments are file format."""

    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind:
            cls.kind = kind
            LAYER_KINDS[kind] = cls

    def arguments(self) -> dict[str, Any]:
        """Read from the live modules, so that a pruned layer describes its real widths."""
        return {}

    @property
    def window(self) -> tuple[int, float]:
        """(kernel size, stride) over its input."""
        return 1, 1


def leaky(slope: float) -> str:
    """The name of the activation with this slope below zero."""
    return {"0": RELU, f"{LEAKY_SLOPE:g}": LEAKY}.get(f"{slope:g}", f"{LEAKY}:{slope:g}")


def _negative_slope(activation: str | None) -> float | None:
    if activation is None or activation == SILU:
        return None
    if activation.startswith(f"{LEAKY}:"):
        return float(activation.partition(":")[2])
    if activation not in (RELU, LEAKY):
        raise NetworkError(f"unknown activation {activation!r}")
    return LEAKY_SLOPE if activation == LEAKY else 0.0


def _batch_norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=NORM_EPSILON, momentum=0.03)


def _fold_norm(weight: Tensor, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight.double() / (norm.running_var.double() + norm.eps).sqrt()
    return weight.double() * scale[:, None, None, None], norm.bias - norm.running_mean * scale


class Convolution(Layer):
    """Anything that folds into one convolution and an activation."""

    conv: nn.Conv2d

    def __init__(self, activation: str | None) -> None:
        super().__init__()
        self.activation = activation
        self.negative_slope = _negative_slope(activation)

    def activate(self, x: Tensor) -> Tensor:
        if self.negative_slope is not None:
            return functional.leaky_relu(x, self.negative_slope, inplace=True)
        return functional.silu(x) if self.activation == SILU else x

    def folded(self) -> tuple[Tensor, Tensor]:
        """float64 weight [out, in / groups, k, k] and bias [out] that give this layer's eval-mode output."""
        raise NotImplementedError

    def arguments(self) -> dict[str, Any]:
        return {
            "in_channels": self.conv.in_channels,
            "out_channels": self.conv.out_channels,
            "stride": self.conv.stride[0],
            "groups": self.conv.groups,
            "activation": self.activation,
        }

    @property
    def window(self) -> tuple[int, float]:
        return self.conv.kernel_size[0], self.conv.stride[0]


class Conv(Convolution, kind="conv"):
    """A bias-free convolution with batch norm, or with `norm=False` a convolution with a bias."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        activation: str | None = LEAKY,
        norm: bool = True,
    ) -> None:
        super().__init__(activation)
        self.conv = nn.Conv2d(
            in_channels, out_channels, kernel, stride, (kernel - 1) // 2, 1, groups, bias=not norm
        )
        self.norm = _batch_norm(out_channels) if norm else None

    def forward(self, x: Tensor) -> Tensor:
        if self.conv.groups > 1 and self.conv.stride[0] > 1 and torch.is_autocast_enabled("cpu"):
            # oneDNN has no bfloat16 kernel for this layer's gradient, and its fallback is 20 times slower.
            with torch.autocast("cpu", enabled=False):
                x = self.conv(x.float()).to(x.dtype)
        else:
            x = self.conv(x)
        return self.activate(x if self.norm is None else self.norm(x))

    def folded(self) -> tuple[Tensor, Tensor]:
        if self.norm is not None:
            return _fold_norm(self.conv.weight, self.norm)
        assert self.conv.bias is not None
        return self.conv.weight.double(), self.conv.bias.double()

    def arguments(self) -> dict[str, Any]:
        own = {"kernel": self.conv.kernel_size[0], "norm": self.norm is not None}
        return super().arguments() | own


class RepConv(Convolution, kind="repconv"):
    """Trains as 3x3 + 1x1 + identity, each with batch norm. Without the identity it is RepConvN."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stride: int = 1,
        identity: bool = False,
        activation: str | None = LEAKY,
        groups: int = 1,
    ) -> None:
        super().__init__(activation)
        if identity and (in_channels != out_channels or stride != 1):
            raise NetworkError(
                f"no identity maps {in_channels} to {out_channels} channels at stride {stride}"
            )
        self.conv = nn.Conv2d(in_channels, out_channels, 3, stride, 1, groups=groups, bias=False)
        self.norm = _batch_norm(out_channels)
        self.point = nn.Conv2d(in_channels, out_channels, 1, stride, groups=groups, bias=False)
        self.point_norm = _batch_norm(out_channels)
        self.identity_norm = _batch_norm(out_channels) if identity else None

    def forward(self, x: Tensor) -> Tensor:
        total = self.norm(self.conv(x)) + self.point_norm(self.point(x))
        return self.activate(total if self.identity_norm is None else total + self.identity_norm(x))

    def folded(self) -> tuple[Tensor, Tensor]:
        weight, bias = _fold_norm(self.conv.weight, self.norm)
        centre_taps = [_fold_norm(self.point.weight, self.point_norm)]
        if self.identity_norm is not None:
            identity = torch.eye(weight.shape[1], device=weight.device).repeat(self.conv.groups, 1)
            centre_taps.append(_fold_norm(identity[:, :, None, None], self.identity_norm))
        for tap_weight, tap_bias in centre_taps:
            weight = weight + functional.pad(tap_weight, (1, 1, 1, 1))
            bias = bias + tap_bias
        return weight, bias

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"identity": self.identity_norm is not None}


class ImplicitConv(Convolution, kind="implicit_conv"):
    """A 1x1 prediction between YOLOR's implicit layers: a learnt shift before it and a learnt gain after."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(None)
        self.conv = nn.Conv2d(in_channels, out_channels, 1)
        self.shift = nn.Parameter(torch.randn(in_channels) * 0.02)
        self.gain = nn.Parameter(1 + torch.randn(out_channels) * 0.02)

    def forward(self, x: Tensor) -> Tensor:
        # Applied to the weights, the two cost no pass over the maps.
        return functional.conv2d(x, *self._fold(self.gain.dtype))

    def folded(self) -> tuple[Tensor, Tensor]:
        return self._fold(torch.float64)

    @torch.no_grad()
    def plain(self) -> Conv:
        """A copy with the shift and the gain folded in."""
        with torch.device("meta"):
            layer = Conv(**self.arguments(), activation=None, norm=False)
        layer.conv.weight, layer.conv.bias = (
            nn.Parameter(part.to(self.gain.dtype)) for part in self.folded()
        )
        return layer

    def _fold(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        assert self.conv.bias is not None
        weight = self.conv.weight.to(dtype)
        bias = self.conv.bias + (weight.flatten(1) * self.shift).sum(1)
        return weight * self.gain[:, None, None, None], bias * self.gain

    def arguments(self) -> dict[str, Any]:
        return {"in_channels": self.conv.in_channels, "out_channels": self.conv.out_channels}


class MaxPool(Layer, kind="max_pool"):
    """Padded so that the output is exactly 1 / stride of the input."""

    def __init__(self, kernel: int, stride: int) -> None:
        super().__init__()
        self.kernel, self.stride, self.padding = kernel, stride, (kernel - 1) // 2

    def forward(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(x, self.kernel, self.stride, self.padding)

    def arguments(self) -> dict[str, Any]:
        return {"kernel": self.kernel, "stride": self.stride}

    @property
    def window(self) -> tuple[int, float]:
        return self.kernel, self.stride


class Upsample(Layer, kind="upsample"):
    """Nearest neighbour, twice the size."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.interpolate(x, scale_factor=2.0)

    @property
    def window(self) -> tuple[int, float]:
        return 1, 0.5


class Concat(Layer, kind="concat"):
    def forward(self, *parts: Tensor) -> Tensor:
        for part in parts:
            if part.requires_grad and part.is_cpu:
                # A slice of a channels-last gradient would miss the vectorised kernels behind it.
                part.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
        return torch.cat(parts, 1)


class Sum(Layer, kind="sum"):
    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return first + second


class Gather(Layer, kind="gather"):
    """Picks channels in a fixed order: a channel shuffle and the split that follows it, in one step."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.channels = list(channels)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x[:, self.channels]
        # Multiplying by ones and zeros, and its gradient, are three times as fast as indexing.
        selection = torch.eye(x.shape[1], dtype=x.dtype, device=x.device)[self.channels]
        return functional.conv2d(x, selection[:, :, None, None])

    def arguments(self) -> dict[str, Any]:
        return {"channels": self.channels}
