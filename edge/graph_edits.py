"""Edits of an ONNX graph's size and precision. Functions that return a model leave theirs untouched."""

import copy
from typing import Dict, Iterable, List, Set, Tuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edge.errors import UserError
from edge.model_info import INPUT_NAME

_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
# Operators whose output holds only values of their input, so it needs no rounding.
_COPIERS = ("Concat", "Gather", "Identity", "MaxPool", "Reshape", "Resize", "Slice", "Split", "Transpose")
_FP16_MAX = 65504


def with_input_size(model: onnx.ModelProto, network_wh: Tuple[int, int]) -> onnx.ModelProto:
    """The model with a fixed input of [1, 3, height, width]. Runtimes infer every other shape."""
    model = copy.deepcopy(model)
    for dim, value in zip(image_input(model.graph).type.tensor_type.shape.dim, (1, 3, *network_wh[::-1])):
        dim.dim_value = value
    del model.graph.value_info[:]
    return model


def image_input(graph: onnx.GraphProto) -> onnx.ValueInfoProto:
    return next(value for value in graph.input if value.name == INPUT_NAME)


def is_quantized(model: onnx.ModelProto) -> bool:
    return any(node.op_type in _QUANTIZERS for node in model.graph.node)


def without_quantization(model: onnx.ModelProto) -> onnx.ModelProto:
    """The float model behind a Q/DQ model, exactly, given that its weights are stored as floats."""
    model = copy.deepcopy(model)
    graph = model.graph
    source: Dict[str, str] = {}  # the float tensor that each Q or DQ output stands for
    kept = []
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] not in source:
            raise UserError(
                "the model stores {} as integers, so its float form is lost: use the float model, "
                "or make the INT8 one with `yolov7sd calibrate`".format(node.input[0])
            )
        if node.op_type in _QUANTIZERS:
            source[node.output[0]] = source.get(node.input[0], node.input[0])
        else:
            kept.append(node)
    _rename(kept, source)
    _rename(kept, {source[value.name]: value.name for value in graph.output if value.name in source})
    set_nodes(graph, kept)
    del graph.value_info[:]
    remove_unused(graph)
    return model


def as_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """The float model with FP16 weights and activations between its FP32 input and outputs.

    For runtimes that take precision from the graph: TensorRT 11, and ONNX Runtime on CUDA.
    """
    model = copy.deepcopy(model)
    graph = model.graph
    for tensor, values in _fp16_weights(graph):
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    outputs = [value.name for value in graph.output]
    _rename(graph.node, {name: name + "/fp16" for name in [INPUT_NAME, *outputs]})
    narrow = _cast(INPUT_NAME, INPUT_NAME + "/fp16", TensorProto.FLOAT16)
    widen = [_cast(name + "/fp16", name, TensorProto.FLOAT) for name in outputs]
    set_nodes(graph, [narrow, *graph.node, *widen])
    del graph.value_info[:]
    return model


def rounded_to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """The float model with its input, its weights and every operator's result rounded to FP16.

    This measures FP16's accuracy on a CPU, where ONNX Runtime would run `as_fp16` in FP32 throughout.
    Sums inside one convolution stay FP32, as they do on tensor cores.
    """
    model = copy.deepcopy(model)
    graph = model.graph
    for tensor, values in _fp16_weights(graph):
        tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float32), tensor.name))

    def rounding(exact: str, rounded: str) -> List[onnx.NodeProto]:
        # ONNX Runtime 1.10 cancels two casts that touch, so copies go between them.
        names = ["{}/fp16.{}".format(rounded, step) for step in range(3)]
        copies = [helper.make_node("Concat", [a], [b], axis=0) for a, b in zip(names, names[1:])]
        return [
            _cast(exact, names[0], TensorProto.FLOAT16),
            *copies,
            _cast(names[-1], rounded, TensorProto.FLOAT),
        ]

    _rename(graph.node, {INPUT_NAME: INPUT_NAME + "/rounded"})
    nodes = rounding(INPUT_NAME, INPUT_NAME + "/rounded")
    for node in graph.node:
        nodes.append(node)
        if node.op_type not in (*_COPIERS, "Constant"):
            name = node.output[0]
            node.output[0] = name + "/exact"
            nodes += rounding(node.output[0], name)
    set_nodes(graph, nodes)
    return model


def set_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    copies = [copy.deepcopy(node) for node in nodes]
    del graph.node[:]
    graph.node.extend(copies)


def remove_unused(graph: onnx.GraphProto) -> None:
    """Drop the initializers that no node reads."""
    used = {name for node in graph.node for name in node.input}
    for values in (graph.initializer, graph.input):
        for index in reversed(range(len(values))):
            if values[index].name not in used:
                del values[index]


def _fp16_weights(graph: onnx.GraphProto) -> Iterable[Tuple[TensorProto, np.ndarray]]:
    """Each FP32 constant with its FP16 values, but for Resize's scales, which ONNX fixes as FP32."""
    scales: Set[str] = {name for node in graph.node if node.op_type == "Resize" for name in node.input[1:]}
    constants = [(tensor.name, tensor) for tensor in graph.initializer]
    constants += [(node.output[0], node.attribute[0].t) for node in graph.node if node.op_type == "Constant"]
    for name, tensor in constants:
        if tensor.data_type == TensorProto.FLOAT and name not in scales:
            values = numpy_helper.to_array(tensor)
            if (np.abs(values) > _FP16_MAX).any():
                raise UserError("the weights {} are too large for FP16: use --precision fp32".format(name))
            yield tensor, values.astype(np.float16)


def _rename(nodes: Iterable[onnx.NodeProto], new_names: Dict[str, str]) -> None:
    for node in nodes:
        for names in (node.input, node.output):
            names[:] = [new_names.get(name, name) for name in names]


def _cast(source: str, result: str, data_type: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [result], name=result + "/cast", to=data_type)
