"""Small float models for calibration to work on."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from calibration.graph import FloatGraph, open_on_all_cores
from calibration.ranges import Histograms, min_max
from edge.model_info import INPUT_NAME
from tests.support.models import make_model

SIZE_WH = (32, 32)


class Sketch:
    """Each node is named after its output."""

    def __init__(self):
        self.nodes, self.constants, self.random = [], [], np.random.default_rng(0)

    def constant(self, name, values, dtype=np.float32):
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def node(self, operator, inputs, name, **attributes):
        self.nodes.append(helper.make_node(operator, inputs, [name], name=name, **attributes))
        return name

    def conv(self, source, name, reads, makes, kernel=1, group=1, stride=1):
        weight = self.random.normal(
            0, (kernel**2 * reads / group) ** -0.5, (makes, reads // group, kernel, kernel)
        )
        bias = self.random.normal(0, 0.1, makes)
        inputs = [source, self.constant(name + ".weight", weight), self.constant(name + ".bias", bias)]
        return self.node("Conv", inputs, name, group=group, pads=[kernel // 2] * 4, strides=[stride] * 2)

    def leaky(self, source):
        return self.node("LeakyRelu", [source], source + ".act", alpha=0.1)

    def model(self, output, opset=13):
        image = helper.make_tensor_value_info(INPUT_NAME, TensorProto.FLOAT, [1, 3, "height", "width"])
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, [1, "channels", "rows", "columns"])
        graph = helper.make_graph(self.nodes, "sketch", [image], [result], self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=7)
        helper.set_model_props(model, {"note": "kept"})
        return model


def every_block(opset=13):
    """A shuffle unit, a SiLU, a sum, a pooling pyramid and an upsampling, 32 channels wide."""
    net = Sketch()
    stem = net.leaky(net.conv(INPUT_NAME, "stem", 3, 32, 3, stride=2))
    pool = net.node("MaxPool", [stem], "pool", kernel_shape=[2, 2], strides=[2, 2])
    kept, active = (
        net.node(
            "Gather", [pool, net.constant(name + ".channels", range(first, 32, 2), np.int32)], name, axis=1
        )
        for first, name in enumerate(["kept", "active"])
    )
    branch = net.leaky(net.conv(net.conv(active, "depthwise", 16, 16, 3, group=16), "pointwise", 16, 16))
    unit = net.node("Concat", [kept, branch], "unit", axis=1)
    linear = net.conv(unit, "left", 32, 32)
    silu = net.node("Mul", [linear, net.node("Sigmoid", [linear], "gate")], "silu")
    total = net.node("Add", [silu, net.leaky(net.conv(unit, "right", 32, 32))], "sum")
    deep = net.leaky(net.conv(total, "deep", 32, 32, 3))
    wide = net.node("MaxPool", [deep], "wide", kernel_shape=[5, 5], pads=[2] * 4)
    pyramid = net.node("Concat", [deep, wide], "pyramid", axis=1)
    scales = [net.constant("roi", []), net.constant("scales", [1, 1, 2, 2])]
    nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return net.model(net.conv(net.node("Resize", [pyramid, *scales], "up", **nearest), "head", 64, 18), opset)


def noise(count=4):
    return list(np.random.default_rng(1).random((count, 1, 3, *SIZE_WH[::-1]), np.float32))


def with_ranges(model):
    graph = FloatGraph(model, SIZE_WH)
    return graph, Histograms(graph, noise()).ranges(min_max)


def run(model, tensor):
    return open_on_all_cores(model).run(None, {INPUT_NAME: tensor})[0]


def write_fragile_model(path):
    """The usual test model, with the same results, but `down8` reads one channel 1,000 times too large.

    One INT8 scale cannot serve that input: the other two channels round to nothing.
    """
    model = make_model()
    gain = np.array([1000, 1, 1], np.float32)
    factors = {"stem.weight": gain[:, None, None, None], "down8.weight": 1 / gain[:, None, None]}
    for tensor in model.graph.initializer:
        if tensor.name in factors:
            values = numpy_helper.to_array(tensor) * factors[tensor.name]
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    onnx.save(model, path)
    return path
