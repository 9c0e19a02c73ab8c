import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from calibration.qdq import quantize
from calibration.weights import best_scales, weight_scales
from edge.graph_edits import without_quantization
from edge.model_info import INPUT_NAME
from tests.calibration.graphs import Sketch, run, with_ranges


def test_edge_filters_stay_blind_to_brightness_and_keep_their_weights():
    net = Sketch()
    kernels = net.random.normal(size=(64, 3, 3, 3))
    weight = net.constant("weight", kernels - kernels.mean(axis=(1, 2, 3), keepdims=True))
    graph, ranges = with_ranges(net.model(net.node("Conv", [INPUT_NAME, weight], "edges")))
    white = np.ones((1, 3, 32, 32), np.float32)
    usual, chosen = (quantize(graph, ranges, (), scales) for scales in (None, weight_scales(graph, [white])))
    assert np.abs(run(chosen, white)).max() < np.abs(run(usual, white)).max() / 100
    np.testing.assert_array_equal(run(without_quantization(chosen), white), run(graph.model, white))


@settings(max_examples=30)
@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 4), st.integers(0, 1000))
def test_no_weight_is_clipped_and_no_result_gets_worse(groups, width, outputs, seed):
    random = np.random.default_rng(seed)
    weight = random.normal(size=(groups * outputs, width)).astype(np.float32)
    weight[0] *= seed % 2
    cells = random.random((groups * width, 50), np.float32) * random.random((groups * width, 1), np.float32)

    def disturbance(scales):
        errors = np.rint(weight / scales[:, None]) * scales[:, None] - weight
        return np.square(errors.reshape(groups, outputs, width) @ cells.reshape(groups, width, -1)).sum(2)

    # Uncorrelated channels, so that the cost that is minimised is the true one.
    cells = np.linalg.qr(cells.T)[0].T * np.linalg.norm(cells, axis=1, keepdims=True)
    scales = best_scales(weight[:, :, None, None], cells @ cells.T)
    assert scales.dtype == np.float32 and (scales > 0).all()
    assert (np.abs(weight / scales[:, None]) < 127.5).all()
    assert (disturbance(scales) <= 1.001 * disturbance(np.abs(weight).max(1) / 127 + 1e-12) + 1e-10).all()
