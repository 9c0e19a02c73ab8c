import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

from edge.backends.onnx_runtime import open_session
from edge.errors import UserError
from edge.model_file import load_model
from edge.model_info import ModelInfo
from export.weights import load_weights
from networks.checkpoint import FORMAT_VERSION, METADATA_KEY, load_extra, save_checkpoint
from tests.networks.helpers import NAMES, assert_same_maps, lively_network

# Written by the first release, with one layer of each kind. Every later release must open them as they are.
FORMAT_1 = Path(__file__).parent / "format1"


@pytest.mark.parametrize("architecture", ["sd", "yolov7-w6"])
def test_a_round_trip_is_exact(tmp_path, architecture):
    network = lively_network(architecture, ["pêche", 'a "b", c'])
    save_checkpoint(network, tmp_path / "net.safetensors", extra={"step": torch.tensor(7)})
    loaded = load_weights(tmp_path / "net.safetensors")
    assert_same_maps(loaded, network, 0)
    assert torch.equal(loaded.anchors, network.anchors)
    for field in ("class_names", "architecture", "trained_size", "strides"):
        assert getattr(loaded, field) == getattr(network, field)
    assert load_extra(tmp_path / "net.safetensors") == {"step": 7}


def test_half_storage_loads_as_float(tmp_path):
    network = lively_network("yolov7-tiny")
    save_checkpoint(network, tmp_path / "half.safetensors", half=True)
    loaded = load_weights(tmp_path / "half.safetensors")
    assert {parameter.dtype for parameter in loaded.parameters()} == {torch.float32}
    assert_same_maps(loaded, network, 0.03)


def test_format_1_files_still_open():
    reference = np.load(FORMAT_1 / "reference.npz")
    network = load_weights(FORMAT_1 / "checkpoint.safetensors")
    model, info = load_model(FORMAT_1 / "model.onnx")
    assert info == ModelInfo(tuple(NAMES), (4, 8), (((5, 7),), ((20, 11),)), 32, "every-layer")
    assert (network.class_names, network.anchors.tolist()) == (NAMES, [[[5, 7]], [[20, 11]]])
    with torch.no_grad():
        from_checkpoint = network(torch.from_numpy(reference["images"]))
    for maps in (from_checkpoint, open_session(model).run(None, {"images": reference["images"]})):
        for name, level in zip(info.output_names, maps, strict=True):
            np.testing.assert_allclose(level, reference[name], atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda fields: fields.update(format_version=FORMAT_VERSION + 1), "update yolov7sd"),
        (lambda fields: fields.update(class_names=["one"]), "do not fit its anchors and classes"),
        (lambda fields: fields.update(outputs=[]), "damaged"),
        (lambda fields: fields["layers"][0].update(kind="os.system"), "damaged"),
        (lambda fields: fields["layers"][0]["arguments"].update(out_channels=10**9), "damaged"),
        (lambda fields: fields["layers"][1].update(inputs=["nowhere"]), "damaged"),
        (lambda fields: fields["layers"][-1].update(inputs=["images"]), "do not fit together"),
    ],
)
def test_a_wrong_description_is_refused(tmp_path, change, message):
    with safetensors.safe_open(FORMAT_1 / "checkpoint.safetensors", "pt") as file:
        fields = json.loads(file.metadata()[METADATA_KEY])
    change(fields)
    tensors = safetensors.torch.load_file(FORMAT_1 / "checkpoint.safetensors")
    safetensors.torch.save_file(tensors, tmp_path / "bad.safetensors", {METADATA_KEY: json.dumps(fields)})
    with pytest.raises(UserError, match=rf"bad\.safetensors.*{message}"):
        load_weights(tmp_path / "bad.safetensors")


def test_other_safetensors_and_cut_files_are_refused(tmp_path):
    safetensors.torch.save_file({"weight": torch.ones(3)}, tmp_path / "other.safetensors")
    with pytest.raises(UserError, match="not a yolov7sd checkpoint"):
        load_weights(tmp_path / "other.safetensors")
    (tmp_path / "cut.safetensors").write_bytes((FORMAT_1 / "checkpoint.safetensors").read_bytes()[:-100])
    with pytest.raises(UserError, match="cut short"):
        load_weights(tmp_path / "cut.safetensors")
