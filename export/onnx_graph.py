"""Writes a network as an ONNX graph, layer by layer, with batch norm and branches folded."""

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from edge import __version__
from edge.errors import UserError
from edge.model_info import BOX_FIELDS, INPUT_NAME, METADATA_KEY, ModelInfo
from networks import layers
from networks.network import Network, Node

# The newest that TensorRT 8.2 documents, and the IR version that came with it.
OPSET = 13
IR_VERSION = 7
MAX_PARAMETERS = 500_000_000  # as FP32, within protobuf's 2 GiB


def model_info(network: Network) -> ModelInfo:
    return ModelInfo(
        class_names=tuple(network.class_names),
        strides=tuple(network.strides),
        anchors=tuple(tuple((w, h) for w, h in level) for level in network.anchors.tolist()),
        trained_size=network.trained_size,
        architecture=network.architecture,
    )


class GraphWriter:
    def __init__(self, half_weights: bool = False) -> None:
        self.half_weights = half_weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def operator(self, kind: str, inputs: list[str], output: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [output], name=output, **attributes))  # type: ignore[arg-type]
        return output

    def constant(self, name: str, values: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(values, name))
        return name

    def weights(self, name: str, values: torch.Tensor) -> str:
        if not self.half_weights:
            return self.constant(name, values.float().cpu().numpy())
        stored = self.constant(f"{name}.fp16", values.half().cpu().numpy())
        return self.operator("Cast", [stored], name, to=TensorProto.FLOAT)

    def layer(self, layer: layers.Layer, inputs: list[str], name: str) -> str:
        match layer:
            case layers.Convolution():
                return self.convolution(layer, inputs[0], name)
            case layers.MaxPool():
                return self.operator("MaxPool", inputs, name, **_window(layer))
            case layers.Upsample():
                scales = self.constant(f"{name}.scales", np.array([1, 1, 2, 2], np.float32))
                roi = self.constant(f"{name}.roi", np.zeros(0, np.float32))
                nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                return self.operator("Resize", [*inputs, roi, scales], name, mode="nearest", **nearest)
            case layers.Concat():
                return self.operator("Concat", inputs, name, axis=1)
            case layers.Sum():
                return self.operator("Add", inputs, name)
            case layers.Gather():
                channels = self.constant(f"{name}.channels", np.array(layer.channels, np.int32))
                return self.operator("Gather", [*inputs, channels], name, axis=1)
        raise NotImplementedError(f"no ONNX form for a {layer.kind} layer")

    def convolution(self, layer: layers.Convolution, source: str, name: str) -> str:
        weight, bias = layer.folded()
        inputs = [source, self.weights(f"{name}.weight", weight), self.weights(f"{name}.bias", bias)]
        linear = f"{name}.linear" if layer.activation else name
        self.operator("Conv", inputs, linear, group=layer.conv.groups, **_window(layer))
        if layer.activation == layers.RELU:
            self.operator("Relu", [linear], name)
        elif layer.negative_slope is not None:
            self.operator("LeakyRelu", [linear], name, alpha=layer.negative_slope)
        elif layer.activation == layers.SILU:
            self.operator("Mul", [linear, self.operator("Sigmoid", [linear], f"{name}.gate")], name)
        return name


def _window(layer: layers.Layer) -> dict[str, list[int]]:
    kernel, stride = layer.window
    return {"kernel_shape": [kernel] * 2, "strides": [int(stride)] * 2, "pads": [(kernel - 1) // 2] * 4}


@torch.no_grad()
def to_onnx(network: Network, *, half_weights: bool = False) -> onnx.ModelProto:
    """`half_weights` halves the file by storing weights as FP16; the graph still computes in FP32."""
    parameters = network.cost((0, 0))[0]
    if parameters > MAX_PARAMETERS:
        raise UserError(
            f"{parameters / 1e6:.0f} M parameters do not fit in one ONNX file, which holds "
            f"{MAX_PARAMETERS / 1e6:.0f} M: use a smaller --width"
        )
    info = model_info(network)
    renamed = dict(zip(network.outputs, info.output_names, strict=True))
    writer = GraphWriter(half_weights)

    def write(node: Node, inputs: list[str]) -> str:
        return writer.layer(node.layer, inputs, renamed.get(node.name, node.name))

    network.propagate(INPUT_NAME, write)
    channels = len(info.anchors[0]) * (BOX_FIELDS + len(info.class_names))
    image = helper.make_tensor_value_info(INPUT_NAME, TensorProto.FLOAT, [1, 3, "height", "width"])
    maps = [
        helper.make_tensor_value_info(
            name, TensorProto.FLOAT, [1, channels, f"{name}_rows", f"{name}_columns"]
        )
        for name in info.output_names
    ]
    model = helper.make_model(
        helper.make_graph(writer.nodes, network.architecture, [image], maps, writer.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="yolov7sd",
        producer_version=__version__,
    )
    helper.set_model_props(model, {METADATA_KEY: info.to_json()})
    return model
