"""From `train` through `export` to `run`, for every architecture and for upstream weights."""

import json

import pytest
import torch

import yolov7sd
from edge.model_file import load_model
from export.weights import load_weights
from networks.architectures import ARCHITECTURES
from tests.export import upstream_stand_in as upstream
from tests.export.helpers import export
from tests.support.datasets import write_yolo


def train_export_and_run(folder, *options):
    data, out = write_yolo(folder / "data"), folder / "run"
    training = ["--data", data, "--out", out, "--epochs", 2, "--size", 128, *options]
    assert yolov7sd.main(["train", *map(str, training)]) == 0
    assert export(out / "best.safetensors") == 0
    running = [
        "--model",
        out / "best.onnx",
        "--source",
        data.parent / "images/val",
        "--output",
        out / "found.jsonl",
    ]
    assert yolov7sd.main(["run", "--backend", "onnxruntime", "--conf", "0", *map(str, running)]) == 0
    frames = [json.loads(line) for line in (out / "found.jsonl").read_text().splitlines()]
    assert len(frames) == 2 and all(frame["detections"] for frame in frames)
    return out


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_architecture(tmp_path, architecture):
    out = train_export_and_run(tmp_path, "--arch", architecture, "--width", 0.02)
    assert load_model(out / "best.onnx")[1].architecture == architecture


def test_a_fused_upstream_model_learns_other_classes_with_its_auxiliary_head(tmp_path):
    source = upstream.save(
        upstream.fuse(upstream.custom_model(head=upstream.IAuxDetect)), tmp_path / "best.pt"
    )
    out = train_export_and_run(tmp_path, "--weights", source)
    before, after = load_weights(source), load_weights(out / "last.safetensors")
    assert after.class_names == ["red", "green"] and len(after.outputs) == 4
    for name in after.outputs:
        old, new = (network.layers[name].conv.bias[4] for network in (before, after))
        assert not torch.equal(old, new) and torch.isclose(old, new, atol=0.1)
