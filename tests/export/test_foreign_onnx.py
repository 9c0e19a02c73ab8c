"""ONNX files that torch's exporter writes for other models than the fixtures' one."""

import numpy as np
import onnx
import pytest
from onnx import helper
from torch import nn

from edge.errors import UserError
from export.exporter import export_decoded, export_network
from export.options import parse_anchors
from export.weights import load_weights
from tests.export import upstream_stand_in as upstream
from tests.export.helpers import assert_exports_as
from tests.export.upstream_stand_in import custom_model, save_onnx
from tests.networks.helpers import NAMES, assert_same_maps, lively_network


def exportable(**shape):
    """Upstream fuses RepConv before it exports, which leaves one plain convolution."""
    model = custom_model(**shape)
    for block in model.modules():
        if isinstance(block, upstream.RepConv):
            block.rbr_identity = block.rbr_1x1 = None
    return model


def anchors_of(model):
    return model.model[-1].anchor_grid.view(-1, 2).numpy()


@pytest.mark.parametrize(
    ("shape", "mode"),
    [
        ({"classes": 1, "head": upstream.Detect}, {"batch": 2}),
        ({"width": 12, "classes": 80, "per_level": 4}, {"free": [0]}),
        ({"head": upstream.IAuxDetect}, {"free": [0, 2, 3]}),
        ({"head": upstream.IAuxDetect}, {"grid": False}),
        ({"per_level": 1}, {"grid": False, "free": [0, 2, 3]}),
    ],
)
def test_any_table_in_any_mode(tmp_path, shape, mode):
    model = exportable(**shape)
    path = save_onnx(model, tmp_path / "best.onnx", **mode)
    network = load_weights(path, anchors_wh=None if mode.get("grid", True) else anchors_of(model))
    assert_exports_as(network, model, tmp_path)


@pytest.mark.parametrize("grid", [True, False])
def test_anchors_go_finest_first_whatever_the_files_order(tmp_path, grid):
    path = save_onnx(exportable(coarse_first=True), tmp_path / "best.onnx", grid=grid)
    anchors = anchors_of(exportable())
    network = load_weights(path, anchors_wh=None if grid else anchors)
    assert network.strides == [8, 16]
    np.testing.assert_allclose(network.anchors.view(-1, 2), anchors, atol=1e-3)


def test_weights_in_a_second_file(tmp_path):
    model = exportable()
    path = save_onnx(model, tmp_path / "best.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="best.onnx.data")
    assert_exports_as(load_weights(path), model, tmp_path)
    (tmp_path / "best.onnx.data").unlink()
    with pytest.raises(UserError, match="second file"):
        load_weights(path)


def test_anchors_that_cannot_be_right_are_refused(tmp_path):
    model = exportable()
    plain, grid = (
        save_onnx(model, tmp_path / "plain.onnx", grid=False),
        save_onnx(model, tmp_path / "grid.onnx"),
    )
    for path, anchors, message in [
        (plain, parse_anchors("yolov7"), "needs 6 anchors"),
        (plain, anchors_of(model)[::-1], "start with the smallest"),
        (grid, anchors_of(model) * 2, "has its own anchors"),
    ]:
        with pytest.raises(UserError, match=message):
            load_weights(path, anchors_wh=anchors)


def test_another_decode_is_refused(tmp_path):
    model = exportable()
    model.model[-1].stride /= 192  # some forks give boxes as fractions
    with pytest.raises(UserError, match="does not decode its boxes as YOLOv7 does"):
        load_weights(save_onnx(model, tmp_path / "best.onnx"))


def test_a_graph_that_runs_nowhere_is_refused(tmp_path):
    model = onnx.load(save_onnx(exportable(), tmp_path / "best.onnx"))
    model.graph.node[-1].attribute[0].i = 2  # the levels cannot be joined along this axis
    onnx.save(model, tmp_path / "best.onnx")
    with pytest.raises(UserError, match=r"best\.onnx: its graph does not run"):
        load_weights(tmp_path / "best.onnx")


def test_a_layer_that_we_read_wrongly_is_caught(tmp_path):
    model = onnx.load(save_onnx(exportable(), tmp_path / "best.onnx"))
    resize = next(node for node in model.graph.node if node.op_type == "Resize")
    next(field for field in resize.attribute if field.name == "nearest_mode").s = b"ceil"
    onnx.save(model, tmp_path / "best.onnx")
    with pytest.raises(UserError, match="could not be reproduced"):
        load_weights(tmp_path / "best.onnx")


@pytest.mark.parametrize(("activation", "name"), [(nn.Mish(), "Softplus"), (nn.Sigmoid(), "Sigmoid")])
def test_other_operators_are_refused_by_name(tmp_path, activation, name):
    model = exportable()
    model.model[6].act = activation
    with pytest.raises(UserError, match=f"the operator {name}"):
        load_weights(save_onnx(model, tmp_path / "best.onnx"))


def test_other_models_and_cut_files_are_refused(tmp_path):
    path = save_onnx(exportable(), tmp_path / "best.onnx")
    content = path.read_bytes()
    for metadata, message in [
        ({"author": "Ultralytics"}, "YOLOv8"),
        ({"stride": "32", "names": "{}"}, "YOLOv5"),
    ]:
        model = onnx.load_model_from_string(content)
        helper.set_model_props(model, metadata)
        onnx.save(model, path)
        with pytest.raises(UserError, match=message):
            load_weights(path)
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(UserError, match="cut short"):
        load_weights(path)
    with pytest.raises(UserError, match="no YOLOv7 detection head"):
        load_weights(save_onnx(upstream.Model([(-1, upstream.Conv(3, 8))], []).eval(), path))


@pytest.mark.parametrize(
    ("architecture", "form"), [("sd", "plain"), ("yolov7-tiny", "half"), ("sd", "decoded")]
)
def test_our_own_files_come_back_as_networks(tmp_path, architecture, form):
    network, path = lively_network(architecture), tmp_path / "model.onnx"
    if form == "decoded":
        export_decoded(network, path, (96, 64))
    else:
        export_network(network, path, half_weights=form == "half")
    loaded = load_weights(path)
    assert (loaded.class_names, loaded.architecture, loaded.trained_size) == (NAMES, architecture, 128)
    assert loaded.anchors.equal(network.anchors)
    assert_same_maps(loaded, network, 0.03 if form == "half" else 1e-4)
