import copy

import cv2
import numpy as np
import onnx
import pytest
import torch

from edge.backends.onnx_runtime import open_session
from edge.decode import Decoder
from edge.errors import UserError
from edge.letterbox import fit
from edge.model_file import load_model
from export import exporter
from export.exporter import export_decoded, export_network
from export.onnx_graph import model_info, to_onnx
from export.verify import run_network
from networks.architectures import ARCHITECTURES, build_network
from tests.networks.helpers import NAMES, lively_network, picture
from tests.support.tensorrt_rtx import build_with_rtx

# TensorRT 8.2 takes all of these.
SD_OPERATORS = {"Conv", "LeakyRelu", "MaxPool", "Gather", "Concat", "Resize"}
FAMILY_OPERATORS = SD_OPERATORS - {"Gather"} | {"Sigmoid", "Mul", "Add"}


@pytest.fixture(scope="module", params=ARCHITECTURES)
def exported(request, tmp_path_factory):
    network, path = lively_network(request.param), tmp_path_factory.mktemp("export") / "model.onnx"
    export_network(network, path)
    return network, path


def test_the_file_is_plain_onnx_that_describes_itself(exported):
    network, path = exported
    model, info = onnx.load(path), load_model(path)[1]
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [
        ("", 13)
    ] and model.ir_version <= 8
    allowed = FAMILY_OPERATORS if network.architecture.startswith("yolov7") else SD_OPERATORS
    assert {node.op_type for node in model.graph.node} <= allowed
    assert not any("auxiliary" in node.name for node in model.graph.node)
    assert [value.name for value in model.graph.output] == [f"stride{stride}" for stride in network.strides]
    assert (info.class_names, info.trained_size, info.architecture) == (
        tuple(NAMES),
        128,
        network.architecture,
    )
    np.testing.assert_array_equal(info.anchors, network.anchors)


def test_the_file_gives_the_unfolded_networks_maps_at_another_size(exported):
    network, path = exported
    image = picture((64, 192)).numpy()
    maps = open_session(load_model(path)[0]).run(None, {"images": image})
    for got, wanted in zip(maps, run_network(network, image), strict=False):
        assert wanted.std((2, 3)).mean() > 0.01
        np.testing.assert_allclose(got, wanted, atol=2e-3)


def test_tensorrt_accepts_the_file(exported):
    assert build_with_rtx(load_model(exported[1])[0], (128, 64), "fp16")


def test_half_weights_halve_the_file(tmp_path):
    network = lively_network("yolov7-tiny", width=0.25)
    export_network(network, tmp_path / "full.onnx")
    export_network(network, tmp_path / "half.onnx", half_weights=True)
    assert (tmp_path / "half.onnx").stat().st_size < 0.55 * (tmp_path / "full.onnx").stat().st_size


@pytest.mark.parametrize("write", [export_network, lambda *arguments: export_decoded(*arguments, (64, 64))])
def test_a_wrong_export_leaves_no_file_and_keeps_the_old_one(tiny_network, tmp_path, monkeypatch, write):
    def with_a_wrong_slope(network, **options):
        model = to_onnx(network, **options)
        next(node for node in model.graph.node if node.op_type == "LeakyRelu").attribute[0].f = 0.3
        return model

    monkeypatch.setattr(exporter, "to_onnx", with_a_wrong_slope)
    (tmp_path / "old.onnx").write_text("earlier")
    for name in ("old.onnx", "new.onnx"):
        with pytest.raises(UserError, match="differs from its source"):
            write(tiny_network, tmp_path / name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.onnx": "earlier"}


def test_a_network_too_large_for_one_file_is_refused():
    with torch.device("meta"):
        network = build_network("yolov7-e6e", NAMES, 1280, width=2)
    with pytest.raises(UserError, match="do not fit in one ONNX file"):
        to_onnx(network.for_inference())


def test_weights_that_are_not_numbers_leave_no_file(tiny_network, tmp_path):
    network = copy.deepcopy(tiny_network)
    network.layers[network.outputs[1]].conv.bias.data[4] = torch.nan
    with pytest.raises(UserError, match="NaN"):
        export_network(network, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("architecture", "names"), [("sd", ["airplane"]), ("yolov7-w6", NAMES)])
def test_decoded_rows_give_our_own_detections_in_opencv(tmp_path, architecture, names):
    network, size_wh = lively_network(architecture, names).for_inference(), (192, 128)
    export_decoded(network, tmp_path / "decoded.onnx", size_wh)
    reader = cv2.dnn.readNetFromONNX(str(tmp_path / "decoded.onnx"))
    reader.setInput(picture().numpy())
    rows = reader.forward()
    assert rows.shape == (1, sum(3 * 192 * 128 // stride**2 for stride in network.strides), 5 + len(names))

    decoder = Decoder(model_info(network), size_wh, iou=1, max_det=20)
    wanted = decoder(run_network(network, picture().numpy()), fit(size_wh, size_wh))
    scores = rows[0, :, 4] * rows[0, :, 5:].max(1)
    corners = np.hstack([rows[0, :, :2] - rows[0, :, 2:4] / 2, rows[0, :, :2] + rows[0, :, 2:4] / 2])
    found = np.column_stack([corners.clip(0, size_wh * 2), scores])
    assert len(wanted.scores) == 20
    for detection in np.column_stack([wanted.boxes, wanted.scores]):
        assert (np.abs(found - detection) < [0.1, 0.1, 0.1, 0.1, 1e-3]).all(1).any()


def test_tensorrt_accepts_the_decoded_file(tiny_network, tmp_path):
    export_decoded(tiny_network, tmp_path / "decoded.onnx", (128, 64))
    assert build_with_rtx(onnx.load(tmp_path / "decoded.onnx"), (128, 64), "fp32")
