"""Builds a network out of layers that already have weights. It serves checkpoints and ONNX graphs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from networks.builder import Builder, Feature
from networks.errors import NetworkError
from networks.layers import SILU, Conv
from networks.network import Network, needed_nodes

IMPORTED = "yolov7-imported"
POOL_STEP = 5


class Unsupported(NetworkError):
    """The message is a noun phrase that names the layer or the setting."""


class Norm(NamedTuple):
    weight: Tensor
    bias: Tensor
    mean: Tensor
    variance: Tensor
    epsilon: float

    def load_into(self, norm: nn.BatchNorm2d) -> None:
        """The scale makes up for any difference in epsilon."""
        variance = self.variance.double()
        weight = self.weight * ((variance + norm.eps) / (variance + self.epsilon)).sqrt()
        values = {"weight": weight, "bias": self.bias, "running_mean": self.mean, "running_var": variance}
        norm.load_state_dict(values | {"num_batches_tracked": torch.tensor(0)})


class Window(NamedTuple):
    """How a convolution or a pool slides. A field is one number, or one for each axis or edge."""

    kernel: int | Sequence[int]
    stride: int | Sequence[int]
    padding: int | Sequence[int]
    dilation: int | Sequence[int]

    def square(self, what: str) -> tuple[int, int]:
        """(kernel, stride), if the output is exactly 1 / stride of the input, as with our own layers."""
        fields = [{field} if isinstance(field, int) else set(field) for field in self]
        kernel, stride = max(fields[0]), max(fields[1])
        if fields != [{kernel}, {stride}, {(kernel - 1) // 2}, {1}] or (kernel % 2 == 0 and stride == 1):
            settings = ", ".join(f"{name} {value}" for name, value in self._asdict().items())
            raise Unsupported(f"{what} with {settings}")
        return kernel, stride


def usual_size(strides: Sequence[int]) -> int:
    """What upstream trains a model of these strides at. Its checkpoints do not record the size."""
    return 1280 if max(strides) > 32 else 640


class Assembler(Builder):
    def __init__(self) -> None:
        super().__init__(SILU)
        self._before_reorg: dict[Feature, Feature] = {}
        self._pooled: dict[tuple[Feature, int], Feature] = {}

    def convolution(
        self,
        x: Feature,
        weight: Tensor,
        bias: Tensor | None = None,
        norm: Norm | None = None,
        *,
        stride: int = 1,
        groups: int = 1,
        activation: str | None = None,
    ) -> Feature:
        """`weight` is [out, in / groups, k, k], to be padded as `Window.square` demands."""
        out, kernel = len(weight), weight.shape[2]
        if x in self._before_reorg and groups == 1 and kernel % 2:
            x, kernel, stride = self._before_reorg[x], 2 * kernel, 2 * stride
            # ReOrg's channels run (column offset, row offset, channel).
            weight = (
                weight.unflatten(1, (2, 2, -1)).permute(0, 3, 4, 2, 5, 1).reshape(out, -1, kernel, kernel)
            )
        if x == self.image and weight.shape[1] * groups != x.channels:
            raise Unsupported(f"a {weight.shape[1] * groups}-channel picture")
        layer = Conv(x.channels, out, kernel, stride, groups, activation, norm is not None)
        bias = torch.zeros(out) if bias is None else bias.float()
        if norm is None or layer.norm is None:
            layer.conv.load_state_dict({"weight": weight, "bias": bias})
        else:
            layer.conv.load_state_dict({"weight": weight})
            norm._replace(mean=norm.mean - bias).load_into(layer.norm)
        return self.add(layer, [x], out)

    def reorg(self, x: Feature) -> Feature:
        """Each 2x2 block of pixels as channels. A convolution that reads it absorbs it, which is faster."""
        channels = 4 * x.channels
        pending = Feature(f"{x.name}/reorg", channels)
        self._before_reorg[pending] = x
        result = self.convolution(pending, torch.eye(channels)[:, :, None, None])
        self._before_reorg[result] = x
        return result

    def pool(self, x: Feature, window: Window) -> Feature:
        """Pools of 9 and 13 cells become further steps of 5, as in `pooling_pyramid`."""
        kernel, stride = window.square("a max pool")
        if stride > 1 or kernel < POOL_STEP or (kernel - 1) % (POOL_STEP - 1):
            return self.max_pool(x, kernel, stride)
        pooled = x
        for reach in range(POOL_STEP, kernel + 1, POOL_STEP - 1):
            if (x, reach) not in self._pooled:
                self._pooled[x, reach] = self.max_pool(pooled, POOL_STEP, 1)
            pooled = self._pooled[x, reach]
        return pooled

    def enlarge(self, x: Feature, mode: str, factors: Sequence[float]) -> Feature:
        if mode != "nearest" or set(factors) not in ({2}, {4}, {8}):
            raise Unsupported(f"{mode} upsampling by {' x '.join(f'{factor:g}' for factor in factors)}")
        for _ in range(int(factors[0]).bit_length() - 1):
            x = self.upsample(x)
        return x

    def network(self, outputs: Sequence[Feature], anchors: Tensor, class_names: Sequence[str]) -> Network:
        """`outputs` has one map for each level of `anchors`, in that order, then any auxiliary ones."""
        names, levels = [output.name for output in outputs], len(anchors)
        nodes = needed_nodes(self.nodes, names)
        strides = Network(nodes, names, anchors, class_names, IMPORTED, 0).strides
        if len(set(strides)) < levels:
            raise NetworkError(f"it predicts at strides {strides}, and two levels cannot share one")
        order = sorted(range(levels), key=strides.__getitem__)
        finest_first = [names[head + level] for head in range(0, len(names), levels) for level in order]
        return Network(nodes, finest_first, anchors[order], class_names, IMPORTED, usual_size(strides)).eval()
