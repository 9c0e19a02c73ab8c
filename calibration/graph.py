"""What in a float graph can run in INT8, and which of its tensors must share a scale."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper, shape_inference, version_converter

from edge.backends.onnx_runtime import open_session, usable_cores
from edge.errors import UserError
from edge.graph_edits import remove_unused, set_nodes, with_input_size
from edge.model_info import INPUT_NAME

PER_CHANNEL_OPSET = 13
# Operators that only move or pick values. Rounding before them or after them gives the same result.
_COPIERS = frozenset(
    {"Concat", "Gather", "Identity", "MaxPool", "Reshape", "Slice", "SpaceToDepth", "Split", "Transpose"}
)


class Layer(NamedTuple):
    """A convolution, or a sum of two feature maps: something that computes, in INT8 or in float."""

    name: str
    inputs: tuple[str, ...]  # the feature maps that it reads
    multiply_adds: int


class FloatGraph:
    """A float model, and what calibration needs to know about it at one input size."""

    def __init__(self, model: onnx.ModelProto, network_wh: tuple[int, int]) -> None:
        self.model, self.network_wh = _normalised(model), network_wh
        self.nodes = list(self.model.graph.node)
        self.feature_maps = _feature_maps(self.model)
        self.layers = self._find_layers()
        self.multiply_adds = sum(layer.multiply_adds for layer in self.layers)
        if not self.multiply_adds:
            raise UserError("the model has no FP32 convolution to quantize: export it again")
        self.scale_groups = self._group_scales()

    def maps_read_by(self, node: onnx.NodeProto) -> list[str]:
        return [name for name in node.input if name in self.feature_maps]

    def int8_share(self, float_layers: Collection[str]) -> float:
        """The fraction of multiply-adds that is left in INT8."""
        in_int8 = sum(layer.multiply_adds for layer in self.layers if layer.name not in float_layers)
        return in_int8 / self.multiply_adds

    def int8_nodes(self, float_layers: Collection[str]) -> list[onnx.NodeProto]:
        """The nodes that read INT8: the other layers, and each copier that feeds nothing but such nodes."""
        int8_layers = {layer.name for layer in self.layers}.difference(float_layers)
        needed_in_float = {value.name for value in self.model.graph.output}
        chosen = []
        for node in reversed(self.nodes):
            if node.name in int8_layers or (self._copies(node) and needed_in_float.isdisjoint(node.output)):
                chosen.append(node)
            elif node.op_type != "Shape":
                needed_in_float.update(node.input)
        return chosen[::-1]

    def session_showing(self, tensors: Iterable[str]) -> ort.InferenceSession:
        """A session whose outputs are `tensors`."""
        model = with_input_size(self.model, self.network_wh)
        del model.graph.output[:]
        model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in tensors)
        return open_on_all_cores(model)

    def _copies(self, node: onnx.NodeProto) -> bool:
        if node.output[0] not in self.feature_maps:
            return False
        if node.op_type == "Resize":
            return all(field.s == b"nearest" for field in node.attribute if field.name == "mode")
        # A constant joined to a feature map has no measured range.
        data = node.input if node.op_type == "Concat" else node.input[:1]
        return node.op_type in _COPIERS and all(name in self.feature_maps for name in data)

    def _find_layers(self) -> list[Layer]:
        weights = {tensor.name: tensor for tensor in self.model.graph.initializer}
        nodes = [
            node
            for node in self.nodes
            if (node.op_type == "Conv" and node.input[0] in self.feature_maps and node.input[1] in weights)
            or (node.op_type == "Add" and len(self.maps_read_by(node)) == 2)
        ]
        if not nodes:
            return []
        blank = np.zeros((1, 3, *self.network_wh[::-1]), np.float32)
        results = self.session_showing(node.output[0] for node in nodes).run(None, {INPUT_NAME: blank})
        return [
            Layer(
                node.name,
                tuple(self.maps_read_by(node)),
                result.size * int(np.prod(weights[node.input[1]].dims[1:])) if node.op_type == "Conv" else 0,
            )
            for node, result in zip(nodes, results, strict=True)
        ]

    def _group_scales(self) -> list[list[str]]:
        """Every feature map, grouped with all that it is copied from or into."""
        group_of = {name: [name] for name in self.feature_maps}
        for node in filter(self._copies, self.nodes):
            joined = [*self.maps_read_by(node), *(name for name in node.output if name in self.feature_maps)]
            merged = list(dict.fromkeys(member for name in joined for member in group_of[name]))
            group_of.update(dict.fromkeys(merged, merged))
        return [group for name, group in group_of.items() if name == group[0]]


def open_on_all_cores(model: onnx.ModelProto) -> ort.InferenceSession:
    return open_session(model, usable_cores())


def _normalised(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy at an opset with per-channel scales, with unique node names and weights as initializers."""
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset < PER_CHANNEL_OPSET:
        converted = version_converter.convert_version(model, PER_CHANNEL_OPSET)
        helper.set_model_props(converted, {entry.key: entry.value for entry in model.metadata_props})
        converted.ir_version = max(model.ir_version, helper.find_min_ir_version_for(converted.opset_import))
        del converted.graph.value_info[:]
        model = converted
    else:
        model = onnx.load_model_from_string(model.SerializeToString())
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    nodes, names = [], set()
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            source = node.attribute[0].t
        elif node.op_type == "Identity" and node.input[0] in constants:
            source = constants[node.input[0]]
        else:
            if not node.name or node.name in names:
                node.name = f"{node.output[0]}/{node.op_type}"
            names.add(node.name)
            nodes.append(node)
            continue
        graph.initializer.append(numpy_helper.from_array(numpy_helper.to_array(source), node.output[0]))
        constants[node.output[0]] = graph.initializer[-1]
    set_nodes(graph, nodes)
    remove_unused(graph)
    return model


def _feature_maps(model: onnx.ModelProto) -> dict[str, None]:
    """The FP32 tensors that depend on the picture's pixels, as an ordered set."""
    typed = shape_inference.infer_shapes(model).graph
    floats = {
        value.name
        for value in (*typed.value_info, *typed.output)
        if value.type.tensor_type.elem_type == TensorProto.FLOAT
    }
    found: dict[str, None] = {INPUT_NAME: None}
    for node in model.graph.node:
        if any(name in found for name in node.input):
            found.update(dict.fromkeys(name for name in node.output if name in floats))
    return found
