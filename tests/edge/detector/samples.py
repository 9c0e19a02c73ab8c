"""Pictures, prediction maps and models for the detector's tests."""

import cv2
import numpy as np
from onnx import helper, numpy_helper

from edge.graph_edits import set_nodes
from edge.picture import BGR, BGRX, NV12, Picture

FORMATS = (BGR, BGRX, NV12)


def noise_picture(pixel_format, width, height, row_padding=0):
    random = np.random.RandomState(width * 7 + height)

    def plane(rows, columns, *depth):
        size = int(columns * np.prod(depth))
        padded = random.randint(0, 256, (rows, size + row_padding), np.uint8)
        return padded[:, :size].reshape(rows, columns, *depth)

    if pixel_format == NV12:
        width, height = width + width % 2, height + height % 2
        return Picture(NV12, (plane(height, width), plane(height // 2, width // 2, 2)))
    return Picture(pixel_format, (plane(height, width, len(pixel_format)),))


def converted(bgr, pixel_format):
    if pixel_format == NV12:
        height, width = bgr.shape[:2]
        i420 = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420)
        return Picture(NV12, (i420[:height], np.dstack(i420[height:].reshape(2, height // 2, width // 2))))
    return Picture(pixel_format, (cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA) if pixel_format == BGRX else bgr,))


def class_names(count):
    return ["class{}".format(index) for index in range(count)]


def random_maps(decoder, seed=0, objectness=0.0, step=None):
    """Unit normal logits, the objectness shifted. `step` rounds them, so that many scores tie."""
    random = np.random.RandomState(seed)
    maps = [random.normal(size=shape).astype(np.float32) for shape in decoder.map_shapes]
    for logits in maps:
        by_field(decoder, logits)[:, 4] += objectness
        if step:
            logits[...] = np.round(logits / step) * step
    return maps


def quiet_maps(decoder):
    maps = [np.zeros(shape, np.float32) for shape in decoder.map_shapes]
    for logits in maps:
        by_field(decoder, logits)[:, 4] = -20
    return maps


def by_field(decoder, logits):
    """A view [anchor, field, row, column]."""
    return logits.reshape(-1, decoder.fields, *logits.shape[2:])


def assert_identical(found, expected):
    for actual, wanted in zip(found, expected):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_array_equal(actual, wanted)


def assert_same_boxes(found, expected, pixels):
    """The same boxes in any order, since rounding in the network can swap near-equal scores."""
    assert len(found.boxes) == len(expected.boxes) > 0
    distances = np.abs(expected.boxes[:, None] - found.boxes).max(axis=2)
    assert max(distances.min(axis=0).max(), distances.min(axis=1).max()) <= pixels
    assert sorted(found.class_ids) == sorted(expected.class_ids)
    np.testing.assert_allclose(found.scores, expected.scores, atol=pixels / 20)


def quantized(model):
    """`model`, changed in place: Q/DQ pairs before each Conv's input and float weights."""
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    nodes = []
    for node in model.graph.node:
        for position in (0, 1) if node.op_type == "Conv" else ():
            source, name = node.input[position], "{}.{}".format(node.name, position)
            largest = np.abs(weights[source]).max(axis=(1, 2, 3)) if position else 1
            scale = np.asarray(largest / 127, np.float32)
            constants = {name + ".scale": scale, name + ".zero": np.zeros(scale.shape, np.int8)}
            model.graph.initializer.extend(numpy_helper.from_array(v, key) for key, v in constants.items())
            axis = {"axis": 0} if position else {}
            nodes.append(helper.make_node("QuantizeLinear", [source, *constants], [name + ".q"], **axis))
            nodes.append(helper.make_node("DequantizeLinear", [name + ".q", *constants], [name], **axis))
            node.input[position] = name
        nodes.append(node)
    set_nodes(model.graph, nodes)
    return model
