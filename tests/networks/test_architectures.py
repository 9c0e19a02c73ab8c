import copy

import pytest
import torch
from torch import nn

from export.weights import load_weights
from networks import shufflenet
from networks.architectures import ARCHITECTURES, build_network
from networks.builder import Builder
from networks.errors import NetworkError
from networks.head import has_fitted_anchors, with_classes
from networks.layers import LEAKY, Convolution, RepConv
from networks.network import Network
from tests.networks.helpers import NAMES, assert_same_maps, lively_network, picture


def weightless(architecture, classes=80, width=1.0):
    with torch.device("meta"):
        return build_network(architecture, [str(number) for number in range(classes)], 640, width)


@pytest.mark.parametrize(("added_layers", "field"), [(False, 527), (True, 647)])
def test_the_added_layers_widen_the_receptive_field(added_layers, field):
    net = Builder(LEAKY)
    last = shufflenet.backbone(net, shufflenet.WIDTHS, added_layers)[-1].name
    backbone = Network(net.nodes, [last], torch.ones(1, 1, 2), NAMES, "backbone", 320)

    def from_torch_modules(node, inputs):
        reach, jump = max(inputs)
        for module in node.layer.modules():
            if isinstance(module, nn.Conv2d):
                return reach + (module.kernel_size[0] - 1) * jump, jump * module.stride[0]
        kernel, stride = node.layer.window
        return reach + (kernel - 1) * jump, jump * stride

    assert backbone.propagate((1, 1), from_torch_modules)[last] == (field, 32)
    assert backbone.fields_of_view()[last] == (field, 32)


def test_sd_is_leaky_and_bias_free_but_for_its_predictions():
    network = weightless("sd")
    convolutions = [node for node in network.nodes if isinstance(node.layer, Convolution)]
    biased = [
        node.name
        for node in convolutions
        if any(isinstance(module, nn.Conv2d) and module.bias is not None for module in node.layer.modules())
    ]
    assert biased == network.outputs
    assert {node.layer.activation for node in convolutions} == {LEAKY, None}
    readers = [node for node in network.nodes if node.name in network.outputs]
    assert all(isinstance(network.layers[node.inputs[0]], RepConv) for node in readers)


@pytest.mark.parametrize(
    ("architecture", "size", "parameters", "gigaflops"),
    [
        ("yolov7-tiny", 640, 6_219_709, 13.7),
        ("yolov7", 640, 36_905_341, 104.7),
        ("yolov7-x", 640, 71_311_741, 189.9),
        ("yolov7-w6", 1280, 70_394_300, 360.0),
        ("yolov7-e6e", 1280, 151_687_420, 843.2),
    ],
)
def test_fused_sizes_are_upstreams(architecture, size, parameters, gigaflops):
    counted, multiply_adds = weightless(architecture).for_inference().cost((size, size))
    assert counted == parameters
    assert multiply_adds * 2e-9 == pytest.approx(gigaflops, rel=0.003)  # upstream's also counts upsampling


@pytest.mark.parametrize(("architecture", "parameters"), [("yolov7-tiny", 6_228_762), ("yolov7", 37_622_682)])
def test_training_sizes_are_upstreams(architecture, parameters):
    assert sum(parameter.numel() for parameter in weightless(architecture).parameters()) == parameters


def wiring(network):
    """Equal for two networks that have the same layers wired the same way, in whatever order and names."""

    def digest(node, inputs):
        if node.layer.kind == "concat":  # a join of joins is one join
            return sum(inputs, ())
        if node.layer.kind == "sum":
            inputs = sorted(inputs)
        return (hash((node.layer.kind, tuple(sorted(node.layer.arguments().items())), tuple(inputs))),)

    digests = network.propagate((0,), digest)
    return [digests[name] for name in network.outputs]


@pytest.mark.parametrize(
    ("architecture", "width", "file"),
    [
        ("yolov7-tiny", 0.25, "tiny"),
        ("yolov7-tiny", 0.125, "tiny_unstripped"),
        ("yolov7", 0.0625, "full_deploy"),
        ("yolov7-w6", 0.0625, "w6"),
        ("yolov7-e6e", 0.05, "e6e"),
    ],
)
def test_layouts_are_upstreams(shared_data, architecture, width, file):
    ours, theirs = (
        build_network(architecture, NAMES, 640, width),
        load_weights(shared_data / f"upstream/{file}.pt"),
    )
    assert wiring(ours.for_inference()) == wiring(theirs.for_inference())
    assert ours.cost((640, 640)) == theirs.cost((640, 640))  # the auxiliary heads too


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_parameter_gets_a_gradient(architecture):
    network = build_network(architecture, NAMES, 128, 0.05)
    maps = network(torch.rand(2, 3, 64, 128))
    shapes = [(2, 24, 64 // stride, 128 // stride) for stride in network.strides]
    assert [level.shape for level in maps] == (shapes * 2 if len(shapes) == 4 else shapes)
    sum(level.square().sum() for level in maps).backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
    assert not has_fitted_anchors(network)


@pytest.mark.parametrize("architecture", ["sd", "yolov7-tiny"])
def test_width_scales_the_channels(architecture):
    half, whole, double = (weightless(architecture, 1, width).cost((32, 32))[0] for width in (0.5, 1, 2))
    assert 3 < whole / half < 4.1 and 3 < double / whole < 4.1


@pytest.mark.parametrize("width", [0, -1, 64, float("nan")])
def test_a_width_that_is_no_multiplier_is_refused(width):
    with pytest.raises(NetworkError, match="multiplier"):
        build_network("sd", NAMES, 320, width)


def test_inference_keeps_only_the_lead_head():
    network = lively_network("yolov7-w6")
    lean = network.for_inference()
    assert not any("auxiliary" in node.name or node.layer.kind == "implicit_conv" for node in lean.nodes)
    assert_same_maps(lean, lambda images: network(images)[:4])


@pytest.mark.parametrize("architecture", ["sd", "yolov7-w6"])
@torch.no_grad()
def test_other_classes_keep_what_was_learnt(architecture):
    network = lively_network(architecture)
    before = copy.deepcopy(network)
    changed = with_classes(network, ["forklift", "Pallet", "drum", "cone"]).eval()
    changed.check()
    for new, old in zip(changed(picture()), before(picture()), strict=True):
        new, old = new.unflatten(1, (3, -1)), old.unflatten(1, (3, -1))
        torch.testing.assert_close(
            new[:, :, [0, 1, 2, 3, 4, 6, 8]], old[:, :, [0, 1, 2, 3, 4, 7, 5]], atol=1e-4, rtol=0
        )
    assert_same_maps(network, before, 0)
