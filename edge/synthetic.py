"""A made-up model and made-up pictures, for proving a GPU without any files."""

from typing import Any, List, Sequence

import cv2
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edge.model_info import BOX_FIELDS, INPUT_NAME, METADATA_KEY, ModelInfo

COLOURS = ("red", "green", "blue")
STRIDES = (8, 16, 32)


def model_info(
    class_names: Sequence[str] = COLOURS,
    strides: Sequence[int] = STRIDES,
    anchors: int = 3,
    trained_size: int = 64,
) -> ModelInfo:
    sizes = tuple(
        tuple((stride * (1.5 + index), stride * (2.5 - 0.25 * index)) for index in range(anchors))
        for stride in strides
    )
    return ModelInfo(tuple(class_names), tuple(strides), sizes, trained_size, "synthetic")


def make_model(
    class_names: Sequence[str] = COLOURS,
    strides: Sequence[int] = STRIDES,
    anchors: int = 3,
    trained_size: int = 64,
    seed: int = 0,
) -> onnx.ModelProto:
    """A tiny model in our format, of the operators that real exports use, which builds in seconds.

    It finds bright areas: objectness rises with a cell's brightness, and grey padding stays far below any
    usual threshold. The dominant colour picks the class: red, green, blue, and round again.
    """
    info = model_info(class_names, strides, anchors, trained_size)
    random = np.random.RandomState(seed)
    nodes, weights = [], []

    def constant(name: str, values: Any, dtype: Any = np.float32) -> str:
        weights.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def node(operator: str, inputs: Sequence[str], name: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [name], name=name + "/node", **attributes))
        return name

    def average(source: str, name: str, factor: int) -> str:
        kernel = np.eye(3)[:, :, None, None] * np.full((factor, factor), 1 / factor**2)
        inputs = [source, constant(name + ".weight", kernel)]
        return node("Conv", inputs, name, kernel_shape=[factor] * 2, strides=[factor] * 2)

    colours = node("LeakyRelu", [average(INPUT_NAME, "stem", 2)], "stem.act", alpha=0.1)
    for level, stride in enumerate(strides):
        colours = average(colours, "down{}".format(stride), stride // (strides[level - 1] if level else 2))
    for level, (stride, output) in enumerate(zip(strides, info.output_names)):
        colours = "down{}".format(stride)
        if level + 1 < len(strides):
            factor = strides[level + 1] // stride
            scales = constant(output + ".scales", [1, 1, factor, factor])
            coarser = "down{}".format(strides[level + 1])
            nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            context = node("Resize", [coarser, "", scales], output + ".up", mode="nearest", **nearest)
        else:
            context = node("MaxPool", [colours], output + ".pool", kernel_shape=[3, 3], pads=[1] * 4)
        joined = node("Concat", [context, colours], output + ".cat", axis=1)
        order = constant(output + ".order", [3, 4, 5, 0, 1, 2], np.int32)
        features = node("Gather", [joined, order], output + ".shuffle", axis=1)

        kernel = random.normal(0, 0.15, (anchors, BOX_FIELDS + len(class_names), 6))
        bias = np.zeros(kernel.shape[:2])
        kernel[:, 4, :3] += 10
        bias[:, 4] = -20
        for index in range(len(class_names)):
            kernel[:, BOX_FIELDS + index, index % 3] += 4
        inputs = [
            constant(output + ".weight", kernel.reshape(-1, 6, 1, 1)),
            constant(output + ".bias", bias.ravel()),
        ]
        node("Conv", [features, *inputs], output, kernel_shape=[1, 1])

    def value(name: str, channels: int) -> onnx.ValueInfoProto:
        shape: List[Any] = [1, channels, name + "_height", name + "_width"]
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    outputs = [value(name, anchors * (BOX_FIELDS + len(class_names))) for name in info.output_names]
    graph = helper.make_graph(nodes, "synthetic", [value(INPUT_NAME, 3)], outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    helper.set_model_props(model, {METADATA_KEY: info.to_json()})
    return model


def scene(width: int = 96, height: int = 64, seed: int = 0) -> np.ndarray:
    """Dark, noisy uint8 BGR with a bright, reddish rectangle over its middle, which `make_model` finds."""
    random = np.random.RandomState(seed)
    bgr = random.randint(0, 60, (height, width, 3))
    bgr[height // 4 : height * 3 // 4 + 1, width // 4 : width * 3 // 4 + 1] += (130, 130, 195)
    return bgr.astype(np.uint8)


def clouds(width: int, height: int) -> np.ndarray:
    """uint8 BGR with blobs and edges at every scale, as photographs have, so that all levels respond."""
    random = np.random.RandomState(0)
    bgr = np.full((height, width, 3), 120, np.float32)
    for octave, cell in enumerate((128, 64, 32, 16, 8, 4, 2)):
        shape = (height // cell + 2, width // cell + 2)
        noise = random.normal(size=(*shape, 1)) + 0.4 * random.normal(size=(*shape, 3))
        interpolation = cv2.INTER_LINEAR if octave % 2 else cv2.INTER_NEAREST
        bgr += 10 * cell**0.25 * cv2.resize(noise, (width, height), interpolation=interpolation)
    return bgr.clip(0, 255).astype(np.uint8)
