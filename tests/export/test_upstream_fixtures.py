"""Files that upstream itself wrote, from `export` to the camera loop's detections."""

import json

import numpy as np
import pytest
import torch

import yolov7sd
from edge.images import write_image
from edge.model_file import load_model
from tests.export import upstream_stand_in
from tests.export.helpers import assert_rows_match, export

CHECKPOINTS = ["tiny", "tiny_unstripped", "full", "full_deploy", "full_fused", "w6", "e6e"]
MODES = ["plain", "grid", "grid_dynamic_batch", "end2end_trt", "end2end_ort", "include_nms"]


@pytest.fixture
def upstream(shared_data):
    return shared_data / "upstream"


def assert_matches_reference(model, reference, folder):
    assert_rows_match(model, reference["input"].astype(np.float32) / 255, reference["output"])
    info = load_model(model)[1]
    assert info.class_names == tuple(reference["names"]) and info.strides == tuple(reference["strides"])
    np.testing.assert_allclose(info.anchors, reference["anchors"], atol=1e-3)

    image, lines = folder / "input.png", folder / "found.jsonl"
    write_image(image, np.ascontiguousarray(reference["input"][0, ::-1].transpose(1, 2, 0)))
    options = ["--model", model, "--source", image, "--output", lines, "--size", "192x128"]
    assert yolov7sd.main(["run", "--backend", "onnxruntime", *map(str, options)]) == 0
    found = np.array(
        [[*box["box"], box["score"], box["class_id"]] for box in json.loads(lines.read_text())["detections"]]
    )
    wanted = reference["detections"].copy()
    wanted[:, :4] = wanted[:, :4].clip(0, [192, 128, 192, 128])
    wanted = wanted[(wanted[:, :2] < wanted[:, 2:4]).all(1)]  # upstream keeps boxes wholly off the picture
    assert len(found) == len(wanted)
    # Scores a rounding error apart may swap places.
    near = np.abs(found[:, None] - wanted) <= [0.1, 0.1, 0.1, 0.1, 2e-4, 0]
    assert near.all(2).any(0).all() and near.all(2).any(1).all()


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_matches_upstream(upstream, tmp_path, name):
    assert export(upstream / f"{name}.pt", "--out", tmp_path / "model.onnx") == 0
    assert_matches_reference(tmp_path / "model.onnx", np.load(upstream / f"{name}.npz"), tmp_path)


@pytest.mark.parametrize("mode", MODES)
def test_an_onnx_file_matches_upstream(upstream, tmp_path, mode):
    reference = np.load(upstream / "tiny.npz")
    options = ["--names", "cone,helmet,pallet", "--out", tmp_path / "model.onnx"]
    if mode == "plain":
        options += ["--anchors", reference["anchors"].tolist()]
    assert export(upstream / f"tiny_{mode}.onnx", *options) == 0
    assert_matches_reference(tmp_path / "model.onnx", reference, tmp_path)


@pytest.mark.parametrize(
    ("mode", "message"),
    [("end2end_dynamo_broken", "only random numbers"), ("plain", "--anchors and its 9 w,h")],
)
def test_what_would_give_wrong_boxes_is_refused(upstream, tmp_path, caplog, mode, message):
    assert export(upstream / f"tiny_{mode}.onnx", "--out", tmp_path / "model.onnx") == 1
    assert message in caplog.text and not (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize("name", ["tiny", "full", "full_fused", "e6e"])
def test_the_stand_in_behaves_as_upstream_does(upstream, name):
    with upstream_stand_in.installed():
        model = torch.load(upstream / f"{name}.pt", weights_only=False)["model"].float().eval()
    reference = np.load(upstream / f"{name}.npz")
    with torch.no_grad():
        rows = model(torch.from_numpy(reference["input"]) / 255)
    np.testing.assert_allclose(rows, reference["output"], rtol=1e-3, atol=1e-4)
