"""The rewriting that makes a graph cheap to feed from the CPU."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edge.graph_edits import image_input, remove_unused, set_nodes
from edge.letterbox import PIXEL_SCALE
from edge.model_info import INPUT_NAME

PIXELS_NAME = "pixels"


def take_raw_pixels(model: onnx.ModelProto) -> None:
    """Replace the input by `pixels`: uint8 [1, 3, H, W], RGB. Python then moves a quarter of the bytes.

    The division by 255 is folded into the first convolution's weights where there is just one.
    """
    graph = model.graph
    pixels = image_input(graph)
    pixels.name = PIXELS_NAME
    pixels.type.tensor_type.elem_type = TensorProto.UINT8
    readers = [node for node in graph.node if INPUT_NAME in node.input]
    weights = {tensor.name: tensor for tensor in graph.initializer}
    scale_name = PIXELS_NAME + "/scale"
    if len(readers) == 1 and readers[0].op_type == "Conv" and readers[0].input[1] in weights:
        scale = numpy_helper.to_array(weights[readers[0].input[1]]) * PIXEL_SCALE
        readers[0].input[1] = scale_name
        head = [helper.make_node("Cast", [PIXELS_NAME], [INPUT_NAME], to=TensorProto.FLOAT)]
    else:
        scale = np.array(PIXEL_SCALE)
        head = [
            helper.make_node("Cast", [PIXELS_NAME], [PIXELS_NAME + "/float"], to=TensorProto.FLOAT),
            helper.make_node("Mul", [PIXELS_NAME + "/float", scale_name], [INPUT_NAME]),
        ]
    graph.initializer.append(numpy_helper.from_array(scale, scale_name))
    set_nodes(graph, [*head, *graph.node])
    remove_unused(graph)
