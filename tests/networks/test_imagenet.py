"""ImageNet ShuffleNetV2 weights, against the classifier written out from its paper in torchvision's names."""

from collections import OrderedDict

import pytest
import torch
from torch import nn

from edge.errors import UserError
from edge.images import write_image
from edge.letterbox import letterbox
from export.exporter import export_network
from export.weights import load_weights, starting_network
from networks.head import has_fitted_anchors
from networks.layers import Conv
from networks.upstream.imagenet import DEVIATION, MEAN
from tests.networks.helpers import NAMES, enliven, picture


def point(inputs, outputs):
    return nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()


def depth(channels, stride):
    return nn.Conv2d(channels, channels, 3, stride, 1, groups=channels, bias=False), nn.BatchNorm2d(channels)


class Unit(nn.Module):
    def __init__(self, inputs, half, stride):
        super().__init__()
        self.branch1 = nn.Sequential(*depth(inputs, 2), *point(inputs, half)) if stride == 2 else None
        self.branch2 = nn.Sequential(*point(inputs, half), *depth(half, stride), *point(half, half))

    def forward(self, x):
        left, right = (self.branch1(x), x) if self.branch1 else x.chunk(2, 1)
        return torch.stack([left, self.branch2(right)], 2).flatten(1, 2)


class Normalise(nn.Module):
    def forward(self, x):
        # Our stem pads with black, where torchvision's pads with the mean colour.
        padded = nn.functional.pad(x, (1, 1, 1, 1))
        return (padded - torch.tensor(MEAN)[:, None, None]) / torch.tensor(DEVIATION)[:, None, None]


@pytest.fixture(scope="module")
def classifier():
    stem = nn.Sequential(nn.Conv2d(3, 24, 3, 2, bias=False), nn.BatchNorm2d(24), nn.ReLU())
    layers = OrderedDict(normalise=Normalise(), conv1=stem, maxpool=nn.MaxPool2d(3, 2, 1))
    for number, (inputs, half, units) in enumerate([(24, 58, 4), (116, 116, 8), (232, 232, 4)], 2):
        rest = [Unit(half, half, 1) for _ in range(units - 1)]
        layers[f"stage{number}"] = nn.Sequential(Unit(inputs, half, 2), *rest)
    layers["conv5"] = nn.Sequential(*point(464, 1024))
    return enliven(nn.Sequential(layers))


@pytest.fixture(scope="module")
def weights(classifier, tmp_path_factory):
    path = tmp_path_factory.mktemp("imagenet") / "shufflenetv2_x1.pth"
    # torchvision's own download is older than the zip format.
    state = classifier.state_dict() | {"fc.weight": torch.zeros(10, 1024)}
    torch.save(state, path, _use_new_zipfile_serialization=False)
    return str(path)


def features(network, images):
    return network.propagate(images, lambda node, inputs: node.layer(*inputs))


@pytest.mark.parametrize("architecture", [None, "shufflenet"])
@torch.no_grad()
def test_the_backbone_computes_the_classifiers_features(classifier, weights, architecture, tmp_path):
    network = starting_network(architecture, weights, NAMES, 128).eval()
    assert network.architecture == (architecture or "sd") and not has_fitted_anchors(network)
    torch.testing.assert_close(
        features(network, picture())["closing_conv0"], classifier(picture()), rtol=0, atol=2e-3
    )
    bare = [node.name for node in network.nodes if isinstance(node.layer, Conv) and node.layer.norm is None]
    assert bare == network.outputs
    assert export_network(network, tmp_path / "model.onnx") < 1e-4


@torch.no_grad()
def test_the_added_layers_start_as_the_identity_in_training_too(weights, tmp_path):
    bgr = (picture((128, 128))[0].permute(1, 2, 0) * 255).byte().numpy().copy()
    write_image(tmp_path / "example.png", bgr)
    network = starting_network("sd", weights, NAMES, 128, examples=[tmp_path / "example.png"]).eval()
    maps = features(network, torch.from_numpy(letterbox(bgr, (128, 128))[0]))
    added = [node for node in network.nodes if node.name.startswith("added")]
    assert len(added) == 8
    for name, layer, (source,) in added:
        torch.testing.assert_close(maps[name], maps[source], rtol=0, atol=1e-4)
        torch.testing.assert_close(layer.train()(maps[source]), maps[source], rtol=0, atol=1e-4)


def test_a_classifier_serves_only_to_start_a_shufflenet(classifier, weights, tmp_path):
    with pytest.raises(UserError, match="not a detector"):
        load_weights(weights)
    with pytest.raises(UserError, match="not yolov7-tiny"):
        starting_network("yolov7-tiny", weights, NAMES, 128)
    state = {name: tensor for name, tensor in classifier.state_dict().items() if "stage3.7" not in name}
    torch.save({"model": state}, tmp_path / "short.pth")
    with pytest.raises(UserError, match=r"not torchvision's ShuffleNetV2.*stage3\.7"):
        starting_network("sd", str(tmp_path / "short.pth"), NAMES, 128)
