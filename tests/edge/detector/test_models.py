"""Reading model files, editing their graphs, and NVIDIA's real parser and builder on the results."""

import json
import shlex
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from edge import model_file
from edge.backends.onnx_runtime import open_session
from edge.errors import UserError
from edge.graph_edits import as_fp16, rounded_to_fp16, set_nodes, with_input_size, without_quantization
from edge.letterbox import letterbox
from edge.model_file import find_model, load_model
from tests.edge.detector.samples import quantized
from tests.support.models import make_model, scene
from tests.support.tensorrt_rtx import build_with_rtx

with_rtx = pytest.mark.skipif(sys.version_info < (3, 10), reason="TensorRT-RTX needs a current Python")


def outputs(model):
    images, _ = letterbox(scene(), (96, 64))
    return np.concatenate([logits.ravel() for logits in open_session(model).run(None, {"images": images})])


def test_a_bundled_name_is_found_and_a_file_of_that_name_wins(tmp_path, monkeypatch, model):
    monkeypatch.setattr(model_file, "BUNDLED", model.parent)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    assert find_model("model") == model
    (tmp_path / "model").rmdir()
    (tmp_path / "model").touch()
    assert find_model("model").resolve() == tmp_path / "model"
    with pytest.raises(UserError, match=r"does not exist.*bundled model: model"):
        find_model("modle")


def test_weights_stored_as_fp16_are_widened(tmp_path):
    model = make_model()
    stored = model.graph.initializer[0]
    name, values = stored.name, numpy_helper.to_array(stored)
    stored.CopyFrom(numpy_helper.from_array(values.astype(np.float16), "half"))
    set_nodes(
        model.graph, [helper.make_node("Cast", ["half"], [name], to=TensorProto.FLOAT), *model.graph.node]
    )
    onnx.save(model, str(tmp_path / "half.onnx"))
    loaded, info = load_model(tmp_path / "half.onnx")
    assert loaded.graph.node == make_model().graph.node
    assert TensorProto.FLOAT16 not in [tensor.data_type for tensor in loaded.graph.initializer]
    np.testing.assert_array_equal(outputs(loaded), outputs(make_model()))
    assert info.class_names == ("red", "green", "blue")


@pytest.mark.parametrize("name", ["my best.pt", "it's foreign.onnx"])
def test_a_foreign_file_gets_an_export_command_that_can_be_pasted(tmp_path, name):
    model = make_model()
    del model.metadata_props[:]
    (tmp_path / name).write_bytes(model.SerializeToString())
    with pytest.raises(UserError) as error:
        load_model(tmp_path / name)
    assert shlex.split(str(error.value).split("with: ")[1]) == ["yolov7sd", "export", str(tmp_path / name)]


def test_a_file_cut_anywhere_is_called_damaged(model):
    whole = model.read_bytes()
    for damaged in [whole[:length] for length in range(0, len(whole), 97)] + [b"<html>Not found</html>"]:
        model.write_bytes(damaged)
        with pytest.raises(UserError, match="not an ONNX model, or was cut short"):
            load_model(model)


@pytest.mark.parametrize(
    "change",
    [{"strides": [8, 16]}, {"class_names": ["one"]}, {"class_names": []}, {"anchors": [[[1, 1]] * 3]}],
    ids=str,
)
def test_metadata_that_contradicts_the_graph_is_refused(model, change):
    graph = make_model()
    graph.metadata_props[0].value = json.dumps(dict(json.loads(graph.metadata_props[0].value), **change))
    onnx.save(graph, str(model))
    with pytest.raises(UserError, match="its metadata"):
        load_model(model)


def test_stripping_q_dq_gives_back_the_float_model_exactly():
    assert without_quantization(quantized(make_model())) == make_model()


def test_integer_weights_cannot_be_stripped():
    model = quantized(make_model())
    del model.graph.node[2]  # the first weights' QuantizeLinear
    with pytest.raises(UserError, match="as integers"):
        without_quantization(model)


def test_the_fp16_graph_is_valid_and_keeps_fp32_at_its_ends():
    half = as_fp16(with_input_size(make_model(), (96, 64)))
    onnx.checker.check_model(half, full_check=True)
    floats = [tensor.name for tensor in half.graph.initializer if tensor.data_type == TensorProto.FLOAT]
    assert floats == ["stride8.scales", "stride16.scales"]
    assert outputs(half).dtype == np.float32
    np.testing.assert_allclose(outputs(half), outputs(make_model()), atol=0.05)


def test_emulated_fp16_rounds_and_overflows_between_layers():
    rounded = outputs(rounded_to_fp16(make_model()))
    np.testing.assert_array_equal(rounded, rounded.astype(np.float16))
    np.testing.assert_allclose(rounded, outputs(make_model()), atol=0.05)

    model = make_model()
    for tensor, factor in zip(model.graph.initializer, (2.0**17, 2.0**-17)):
        tensor.CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(tensor) * np.float32(factor), tensor.name)
        )
    assert np.isfinite(outputs(model)).all()
    assert not np.isfinite(outputs(rounded_to_fp16(model))).all()


def test_weights_beyond_fp16_are_named():
    model = make_model()
    model.graph.initializer[0].CopyFrom(
        numpy_helper.from_array(np.full((3, 3, 2, 2), 1e5, np.float32), "stem.weight")
    )
    with pytest.raises(UserError, match=r"stem\.weight are too large for FP16"):
        as_fp16(model)


@with_rtx
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_real_tensorrt_builds_each_precision(precision):
    layers = build_with_rtx(quantized(make_model()), (96, 64), precision)
    assert 3 <= len(layers) <= 40


@with_rtx
@pytest.mark.parametrize("name", sorted(path.stem for path in model_file.BUNDLED.glob("*.onnx")))
def test_real_tensorrt_builds_the_bundled_models(name):
    assert len(build_with_rtx(load_model(name)[0], (640, 384), "fp16")) > 50


@with_rtx
def test_real_tensorrts_parser_error_names_the_node():
    model = make_model()
    model.graph.node[1].op_type = "Mystery"
    with pytest.raises(UserError, match=r"node 'stem\.act/node' \(Mystery\)"):
        build_with_rtx(model, (96, 64), "fp16")
