"""A scale for each output channel of each convolution.

The usual scale maps a channel's largest weight to 127. But a narrow layer has few weights, and their
rounding errors do not cancel: an edge filter that summed to zero starts to answer to plain brightness.
Of many slightly larger scales, some round far more kindly, and choosing one changes no weight.
"""

from collections.abc import Iterable

import numpy as np
from onnx import numpy_helper

from calibration.graph import FloatGraph
from calibration.ranges import LEVELS
from edge.model_info import INPUT_NAME

_STRETCHES = np.linspace(1, 1.25, 48, dtype=np.float32)
_NEIGHBOUR_CORRELATION = 0.9  # assumed between any two cells under one kernel
_SMALLEST_SCALE = 1e-12  # TensorRT refuses the scale 0 of a channel that is all zeros


def weight_scales(graph: FloatGraph, inputs: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """float32 [output channels] by the weight's name, chosen to disturb the results on `inputs` least."""
    weights = {tensor.name: tensor for tensor in graph.model.graph.initializer}
    convolutions = [node for node in graph.int8_nodes(()) if node.op_type == "Conv"]
    products = _channel_products(graph, {node.input[0] for node in convolutions}, inputs)
    return {
        node.input[1]: best_scales(numpy_helper.to_array(weights[node.input[1]]), products[node.input[0]])
        for node in convolutions
    }


def best_scales(weight: np.ndarray, products: np.ndarray) -> np.ndarray:
    """`weight` is [outputs, inputs / groups, ...]. `products` is [inputs, inputs]: sums of x[i] * x[j]."""
    outputs, width = weight.shape[:2]
    groups = len(products) // width
    blocks = products.reshape(groups, width, groups, width)[np.arange(groups), :, np.arange(groups)]
    powers = np.diagonal(products).reshape(groups, 1, width)
    kernels = weight.reshape(groups, outputs // groups, width, -1)
    usual = np.maximum(np.abs(kernels).max(axis=(2, 3), keepdims=True) / LEVELS, _SMALLEST_SCALE)

    def disturbance(stretch: np.float32) -> np.ndarray:
        errors = np.rint(kernels / (usual * stretch)) * (usual * stretch) - kernels
        summed = errors.sum(axis=3)
        together = ((summed @ blocks) * summed).sum(axis=2)
        apart = (np.square(errors).sum(axis=3) * powers).sum(axis=2)
        return (_NEIGHBOUR_CORRELATION * together + (1 - _NEIGHBOUR_CORRELATION) * apart).ravel()

    return usual.ravel() * _STRETCHES[np.argmin([disturbance(stretch) for stretch in _STRETCHES], axis=0)]


def _channel_products(
    graph: FloatGraph, maps: set[str], inputs: Iterable[np.ndarray]
) -> dict[str, np.ndarray]:
    names = sorted(maps)
    session = graph.session_showing(names)
    products: dict[str, np.ndarray] = {}
    for tensor in inputs:
        for name, values in zip(names, session.run(None, {INPUT_NAME: tensor}), strict=True):
            cells = values.reshape(values.shape[1], -1)
            products[name] = products.get(name, 0) + cells @ cells.T
    return products
