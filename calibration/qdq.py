"""Writing ranges into a model as QuantizeLinear/DequantizeLinear pairs, the way TensorRT wants them.

Signed and symmetric, one scale for a feature map and one for each output channel of a weight. Weights stay
float behind their pairs and biases have none: TensorRT 8 parses nothing else, and a board without INT8
hardware gets the float model back by dropping the pairs.
"""

import copy
from collections.abc import Collection, Mapping

import numpy as np
import onnx
from onnx import numpy_helper, shape_inference
from onnxruntime.quantization import QDQQuantizer, QuantType, TensorData

from calibration.graph import FloatGraph
from edge.graph_edits import set_nodes

_OPTIONS = {
    "ActivationSymmetric": True,
    "WeightSymmetric": True,
    "AddQDQPairToWeight": True,
    "QuantizeBias": False,
    # A pair between a convolution and its activation would stop TensorRT from fusing the two.
    "OpTypesToExcludeOutputQuantization": ["Conv"],
}


def quantize(
    graph: FloatGraph,
    ranges: Mapping[str, float],
    float_layers: Collection[str] = (),
    weight_scales: Mapping[str, np.ndarray] | None = None,
) -> onnx.ModelProto:
    """The Q/DQ model. `ranges` has the largest magnitude that each feature map is to hold.

    A weight that is not in `weight_scales` gets scales from each channel's largest value.
    """
    readers = graph.int8_nodes(float_layers)
    int8_names = {node.name for node in readers}
    quantized = dict.fromkeys(name for node in readers for name in graph.maps_read_by(node))
    quantizer = QDQQuantizer(
        shape_inference.infer_shapes(graph.model),
        per_channel=True,
        reduce_range=False,
        weight_qType=QuantType.QInt8,
        activation_qType=QuantType.QInt8,
        tensors_range={
            name: TensorData(lowest=np.float32(-ranges[name]), highest=np.float32(ranges[name]))
            for name in quantized
        },
        nodes_to_quantize=[],
        nodes_to_exclude=[node.name for node in graph.nodes if node.name not in int8_names],
        op_types_to_quantize=["Conv"],
        extra_options=_OPTIONS,
    )
    for name in quantized:
        quantizer.quantize_activation_tensor(name)
    model: onnx.ModelProto = quantizer.quantize_model()
    _set_weight_scales(model.graph, weight_scales or {})
    _give_each_reader_its_pair(model.graph, int8_names)
    # The quantizer signs the file as its own.
    model.producer_name, model.producer_version = graph.model.producer_name, graph.model.producer_version
    del model.metadata_props[:], model.graph.value_info[:]
    model.metadata_props.extend(graph.model.metadata_props)
    return model


def _set_weight_scales(graph: onnx.GraphProto, scales: Mapping[str, np.ndarray]) -> None:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "QuantizeLinear" and node.input[0] in scales:
            constants[node.input[1]].CopyFrom(numpy_helper.from_array(scales[node.input[0]], node.input[1]))


def _give_each_reader_its_pair(graph: onnx.GraphProto, int8_nodes: Collection[str]) -> None:
    """The quantizer sends every reader of a tensor through one pair. Here float readers go round it, and
    INT8 readers each get a copy to fuse with. TensorRT merges the equal Q nodes into the producer."""
    quantizers = {node.output[0]: node for node in graph.node if node.op_type == "QuantizeLinear"}
    dequantizers = {node.output[0]: node for node in graph.node if node.op_type == "DequantizeLinear"}
    nodes = []
    for node in graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            continue
        for index, name in enumerate(node.input):
            if name not in dequantizers:
                continue
            narrow, widen = map(copy.deepcopy, (quantizers[dequantizers[name].input[0]], dequantizers[name]))
            if node.name in int8_nodes:
                narrow.name = narrow.output[0] = widen.input[0] = f"{node.name}/q{index}"
                widen.name = widen.output[0] = node.input[index] = f"{node.name}/dq{index}"
                nodes += [narrow, widen]
            else:
                node.input[index] = narrow.input[0]
        nodes.append(node)
    set_nodes(graph, nodes)
