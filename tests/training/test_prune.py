import json
from itertools import pairwise

import pytest
import torch

from edge.errors import UserError
from export.weights import load_weights
from networks.architectures import build_network
from networks.checkpoint import save_checkpoint
from training.prune import prune
from yolov7sd import main


def multiply_adds(network):
    return network.cost((64, 64))[1]


@pytest.mark.parametrize("architecture", ["yolov7-tiny", "yolov7"])
def test_a_pruned_network_meets_its_target_and_exports(architecture, tmp_path):
    torch.manual_seed(0)
    network = build_network(architecture, ["a", "b"], 64, width=0.5)
    before = multiply_adds(network)
    pruned = prune(network, 0.5)
    assert 0.35 < multiply_adds(pruned) / before <= 0.5
    assert multiply_adds(network) == before
    save_checkpoint(pruned, tmp_path / "pruned.safetensors")
    assert multiply_adds(load_weights(tmp_path / "pruned.safetensors")) == multiply_adds(pruned)
    assert main(["export", str(tmp_path / "pruned.safetensors"), "--out", str(tmp_path / "pruned.onnx")]) == 0


def test_dead_channels_go_first():
    torch.manual_seed(0)
    network = build_network("yolov7-tiny", ["a"], 64, width=0.5).eval()
    convolutions = [node for node in network.nodes if getattr(node.layer, "norm", None) is not None]
    writer, reader = next(pair for pair in pairwise(convolutions) if pair[1].inputs == (pair[0].name,))
    for tensor in (
        writer.layer.conv.weight[::2],
        writer.layer.norm.weight[::2],
        reader.layer.conv.weight[:, ::2],
    ):
        tensor.detach().zero_()
    kept = prune(network, 0.9).layers[writer.name].conv.weight
    torch.testing.assert_close(kept, writer.layer.conv.weight[1::2])


@pytest.mark.parametrize(
    ("architecture", "cause"), [("sd", "channel shuffles"), ("yolov7-tiny", "not to 0%")]
)
def test_what_cannot_be_pruned_is_refused(architecture, cause, monkeypatch):
    monkeypatch.setattr("training.prune.ROUNDS", 4)
    with pytest.raises(UserError, match=cause):
        prune(build_network(architecture, ["a"], 64, width=0.25), 0.001)


def test_the_command_prunes_an_upstream_checkpoint_and_fine_tunes_it(shared_data, blocks, tmp_path):
    source = shared_data / "upstream/tiny.pt"
    options = ["--data", blocks, "--out", tmp_path, "--operations", "60%", "--epochs", 1, "--size", 64]
    assert main(["prune", *map(str, [source, *options])]) == 0
    assert multiply_adds(load_weights(tmp_path / "best.safetensors")) <= 0.6 * multiply_adds(
        load_weights(source)
    )
    assert json.loads((tmp_path / "settings.json").read_text())["operations"] == 0.6
