import struct

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from calibration.graph import open_on_all_cores
from calibration.qdq import quantize
from calibration.tensorrt_cache import cache_header, cache_text
from edge.errors import UserError
from edge.graph_edits import without_quantization
from edge.model_info import INPUT_NAME
from tests.calibration.graphs import SIZE_WH, Sketch, every_block, noise, run, with_ranges
from tests.support.tensorrt_rtx import build_with_rtx

GRAPH, RANGES = with_ranges(every_block())
LAYERS = [layer.name for layer in GRAPH.layers]


def constants(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def quantizers(model):
    return [node for node in model.graph.node if node.op_type == "QuantizeLinear"]


def map_scales(model):
    values = constants(model)
    return {node.input[0]: values[node.input[1]] for node in quantizers(model) if node.input[0] not in values}


def reads_int8(model):
    """The names of the nodes that have a dequantized input."""
    dequantized = {node.output[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    return {node.name for node in model.graph.node if dequantized.intersection(node.input)}


def test_multiply_adds_count_groups_and_strides():
    counts = {layer.name: layer.multiply_adds for layer in GRAPH.layers}
    assert counts["stem"] == 16 * 16 * 32 * 27
    assert counts["depthwise"] == 8 * 8 * 16 * 9
    assert counts["sum"] == 0
    assert GRAPH.int8_share(["stem"]) == pytest.approx(1 - counts["stem"] / sum(counts.values()))


def test_pairs_follow_the_rules_of_tensorrt_8():
    model = quantize(GRAPH, RANGES)
    onnx.checker.check_model(model, full_check=True)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 13)]
    assert model.ir_version <= 8
    values = constants(model)
    for node in quantizers(model):
        scale, zero = values[node.input[1]], values[node.input[2]]
        assert scale.dtype == np.float32 and (scale > 0).all()
        assert zero.dtype == np.int8 and zero.shape == scale.shape and not zero.any()
        if node.input[0] in values:
            weight = values[node.input[0]]
            assert weight.dtype == np.float32 and helper.get_node_attr_value(node, "axis") == 0
            np.testing.assert_allclose(scale, np.abs(weight).max(axis=(1, 2, 3)) / 127, rtol=1e-6)
        else:
            assert scale.shape == ()
    for node in model.graph.node:
        if node.op_type == "Conv":
            assert values[node.input[2]].dtype == np.float32
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            assert sum(node.output[0] in reader.input for reader in model.graph.node) == 1


def test_scales_are_shared_across_copies_and_nothing_parts_a_layer_from_its_activation():
    scales = map_scales(quantize(GRAPH, RANGES))
    groups = [
        ["stem.act", "pool", "kept", "active", "pointwise.act", "unit"],
        ["deep.act", "wide", "pyramid", "up"],
        *([name] for name in (INPUT_NAME, "depthwise", "silu", "right.act", "sum")),
    ]
    assert sorted(scales) == sorted(name for group in groups for name in group)
    assert all(len({float(scales[name]) for name in group}) == 1 for group in groups)


def test_a_float_layer_reads_values_that_were_never_rounded():
    model = quantize(GRAPH, RANGES, ["left"])
    assert {"left", "unit", "kept", "pool"}.isdisjoint(reads_int8(model))
    assert {"right", "active", "depthwise"} <= reads_int8(model)


@settings(max_examples=12)
@given(st.sets(st.sampled_from(LAYERS)))
def test_dropping_the_pairs_gives_back_the_float_model(float_layers):
    model = quantize(GRAPH, RANGES, float_layers)
    assert reads_int8(model) & set(LAYERS) == set(LAYERS) - float_layers
    tensor = noise()[0]
    exact = run(every_block(), tensor)
    np.testing.assert_array_equal(run(without_quantization(model), tensor), exact)
    assert np.abs(run(model, tensor) - exact).max() < 0.05 * np.abs(exact).max()
    assert {entry.key: entry.value for entry in model.metadata_props} == {"note": "kept"}


def test_the_model_is_measured_in_exact_integer_arithmetic():
    """Large pixels times large weights overflow the 16-bit sums of fused kernels on x86 without VNNI."""
    net = Sketch()
    integers = np.array([[127, 127, 127], [-127, -127, 90]])
    weight = net.constant("weight", integers[:, :, None, None] / 127)
    model = quantize(*with_ranges(net.model(net.node("Conv", [INPUT_NAME, weight], "out"))))
    tensor = 1 - noise()[0] / 8
    sums = np.einsum("oc,nchw->nohw", integers, np.rint(tensor * 127).astype(np.int32))
    np.testing.assert_array_equal(np.rint(run(model, tensor) * 127**2), sums)
    level = open_on_all_cores(model).get_session_options().graph_optimization_level
    assert level == ort.GraphOptimizationLevel.ORT_DISABLE_ALL


def test_a_graph_as_other_exporters_write_it_gives_the_same_int8_model():
    foreign = every_block(opset=12)
    held = [
        helper.make_node("Constant", [], [each.name + "/c"], value=each) for each in foreign.graph.initializer
    ]
    passed = [
        helper.make_node("Identity", [each.name + "/c"], [each.name]) for each in foreign.graph.initializer
    ]
    unnamed = list(foreign.graph.node)
    for node in unnamed:
        node.name = ""
    graph = helper.make_graph(held + passed + unnamed, "foreign", foreign.graph.input, foreign.graph.output)
    foreign.graph.CopyFrom(graph)
    model = quantize(*with_ranges(foreign))
    onnx.checker.check_model(model)
    assert model.metadata_props[0].value == "kept"
    np.testing.assert_array_equal(run(model, noise()[0]), run(quantize(GRAPH, RANGES), noise()[0]))


def test_sizes_and_interpolation_are_not_taken_for_copies():
    net = Sketch()
    stem = net.conv(INPUT_NAME, "stem", 3, 4, stride=2)
    sides = net.node(
        "Gather", [net.node("Shape", [INPUT_NAME], "shape"), net.constant("i", [2, 3], np.int64)], "hw"
    )
    sizes = net.node("Concat", [net.constant("nc", [1, 4], np.int64), sides], "sizes", axis=0)
    smooth = net.node("Resize", [stem, "", "", sizes], "smooth", mode="linear")
    model = quantize(*with_ranges(net.model(net.conv(smooth, "head", 4, 4))))
    assert reads_int8(model) == {"stem", "head"}
    assert run(model, noise()[0]).shape == (1, 4, 32, 32)


def test_a_dead_layer_gets_usable_scales():
    net = Sketch()
    dead = net.node("Conv", [INPUT_NAME, net.constant("zeros", np.zeros((4, 3, 1, 1)))], "dead")
    model = quantize(*with_ranges(net.model(net.conv(dead, "head", 4, 4))))
    assert all((constants(model)[node.input[1]].astype(np.float16) > 0).all() for node in quantizers(model))


def test_damaged_weights_are_named():
    net = Sketch()
    broken = net.node("Conv", [INPUT_NAME, net.constant("nan", np.full((4, 3, 1, 1), np.nan))], "broken")
    with pytest.raises(UserError, match="broken holds NaN"):
        with_ranges(net.model(net.conv(broken, "head", 4, 4)))


def test_a_model_without_convolutions_is_refused():
    net = Sketch()
    model = net.model(net.node("Cast", [INPUT_NAME], "out", to=TensorProto.FLOAT))
    with pytest.raises(UserError, match="no FP32 convolution"):
        with_ranges(model)


def roundings(model):
    """TensorRT-RTX names each fused kernel after its steps, and `Roun` is one rounding to INT8."""
    return sum(name.count("Roun") for name, _ in build_with_rtx(model, SIZE_WH, "int8"))


def test_tensorrt_rounds_each_result_once():
    own_scales = {name: value * (1 + index / 100) for index, (name, value) in enumerate(RANGES.items())}
    # The input is rounded and the head's result is not, so there is one rounding for each layer.
    assert roundings(quantize(GRAPH, RANGES)) == len(LAYERS) < roundings(quantize(GRAPH, own_scales))


def test_tensorrt_builds_with_float_layers():
    assert roundings(quantize(GRAPH, RANGES, ["stem", "left", "sum", "head"])) > 0


def parse_cache(text):
    header, *lines = text.splitlines()
    pairs = [line.rsplit(": ", 1) for line in lines]
    return header, {name: struct.unpack(">f", bytes.fromhex(bits))[0] for name, bits in pairs}


def test_the_cache_holds_the_models_own_scales_under_the_float_models_names():
    text = cache_text(cache_header("8.5.2"), GRAPH, RANGES, [])
    assert text.startswith("TRT-8502-EntropyCalibration2\nimages: 3c010204\n") and text.endswith("\n")
    _, scales = parse_cache(text)
    assert set(scales) == {INPUT_NAME, *(node.output[0] for node in every_block().graph.node)} - {"head"}
    assert all(scales[name] == scale for name, scale in map_scales(quantize(GRAPH, RANGES)).items())


def test_the_cache_leaves_out_what_float_layers_read():
    whole, partial = (parse_cache(cache_text("", GRAPH, RANGES, spared))[1] for spared in ([], ["deep"]))
    assert set(whole) - set(partial) == {"sum"}


def test_the_cache_reads_like_tensorrts_own(shared_data):
    header, scales = parse_cache((shared_data / "calibration_caches" / "trt8.cache").read_text())
    ours = parse_cache(cache_text(cache_header("8.6"), GRAPH, RANGES, []))
    assert ours[0] == header
    assert ours[1][INPUT_NAME] == pytest.approx(scales["images"], rel=0.01)


@pytest.mark.parametrize(("version", "number"), [("8.2.1.9", 8201), ("10.3", 100300), (" 10.13.2 ", 101302)])
def test_the_cache_is_marked_for_a_version(version, number):
    assert cache_header(version) == f"TRT-{number}-EntropyCalibration2"
