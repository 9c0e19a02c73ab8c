import pytest
import torch
from torch.nn import functional

from networks.blocks import pooling_pyramid
from networks.builder import Builder
from networks.errors import NetworkError
from networks.layers import LAYER_KINDS, LEAKY, RELU, SILU, Conv, Gather, ImplicitConv, RepConv, leaky
from networks.network import Network
from networks.norms import with_batch_norm
from tests.networks.helpers import assert_same_maps, lively_network, picture


@pytest.mark.parametrize(
    "make",
    [
        lambda: Conv(8, 12, 3, 2),
        lambda: Conv(8, 12, 6, 2, activation=SILU),
        lambda: Conv(8, 8, 3, groups=8, activation=None),
        lambda: Conv(8, 12, norm=False, activation=leaky(0.2)),
        lambda: RepConv(8, 8, identity=True),
        lambda: RepConv(8, 8, identity=True, groups=2),
        lambda: RepConv(8, 12, 2, activation=RELU),
        lambda: ImplicitConv(8, 12),
    ],
)
@torch.no_grad()
def test_folding_is_exact(make):
    torch.manual_seed(0)
    layer = make().double().eval()
    for name, tensor in layer.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0 if "running_var" in name else -2, 2)
    x, conv = torch.randn(2, 8, 10, 12, dtype=torch.float64), layer.conv
    folded = functional.conv2d(x, *layer.folded(), conv.stride, conv.padding, groups=conv.groups)
    torch.testing.assert_close(layer.activate(folded), layer(x), rtol=1e-12, atol=1e-12)

    rebuilt = LAYER_KINDS[layer.kind](**layer.arguments()).double().eval()
    rebuilt.load_state_dict(layer.state_dict())
    assert torch.equal(rebuilt(x), layer(x))


@torch.no_grad()
def test_implicit_layers_shift_before_and_scale_after():
    layer, x = ImplicitConv(8, 12), torch.randn(2, 8, 3, 3)
    wanted = layer.conv(x + layer.shift[:, None, None]) * layer.gain[:, None, None]
    torch.testing.assert_close(layer(x), wanted)


def test_an_identity_branch_needs_equal_shapes():
    with pytest.raises(NetworkError, match="no identity"):
        RepConv(8, 12, identity=True)


@pytest.mark.parametrize(("slope", "name"), [(0, RELU), (0.10000000149, LEAKY), (0.01, "leaky_relu:0.01")])
def test_a_slope_has_one_name(slope, name):
    assert leaky(slope) == name
    assert Conv(1, 1, activation=name).activate(torch.tensor(-1.0)).item() == pytest.approx(-slope)


def test_gather_is_the_same_in_training():
    layer, x = Gather([3, 0, 2]), torch.randn(2, 4, 3, 3)
    assert torch.equal(layer.train()(x), layer.eval()(x))


def test_chained_pools_equal_wide_ones():
    net, x = Builder(LEAKY), torch.randn(1, 3, 20, 20)
    levels = [level.name for level in pooling_pyramid(net, net.image)[1:]]
    pooled = Network(net.nodes, levels, torch.ones(1, 1, 2), ["a"], "pools", 20)(x)
    for level, kernel in zip(pooled, (5, 9, 13), strict=True):
        assert torch.equal(level, functional.max_pool2d(x, kernel, 1, kernel // 2))


@torch.no_grad()
def test_batch_norm_comes_back_to_a_fused_network_without_changing_it():
    network = lively_network("yolov7-tiny").for_inference()

    def fuse(node):
        layer = Conv(**node.layer.arguments() | {"norm": False})
        layer.conv.load_state_dict(dict(zip(("weight", "bias"), node.layer.folded(), strict=True)))
        return node._replace(layer=layer)

    fused = network.rewired(
        [fuse(n) if isinstance(n.layer, Conv) else n for n in network.nodes], network.outputs
    )
    images = torch.cat([picture(), picture().flip(1, 3)])
    restored = with_batch_norm(fused, images.split(1))
    assert restored.state_dict().keys() == network.state_dict().keys()
    assert_same_maps(restored, network)
    for training, inference in zip(restored.train()(images), network(images), strict=True):
        torch.testing.assert_close(training, inference, rtol=0, atol=5e-3)
