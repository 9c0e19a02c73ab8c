import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calibration.graph import FloatGraph
from calibration.ranges import BINS, Histograms, entropy, methods_to_try, min_max, percentile
from edge.model_info import INPUT_NAME
from tests.calibration.graphs import SIZE_WH, Sketch, every_block, noise


def counts_of(values):
    return np.histogram(np.abs(values), BINS, (0, np.abs(values).max()))[0].astype(float)


def tripler():
    net = Sketch()
    tripled = net.node(
        "Conv", [INPUT_NAME, net.constant("gain", -3 * np.eye(3)[:, :, None, None])], "tripled"
    )
    return FloatGraph(net.model(net.conv(tripled, "head", 3, 3)), SIZE_WH)


def test_ranges_are_those_of_all_the_pictures_together():
    inputs = [tensor * brightness for tensor, brightness in zip(noise(3), (0.1, 0.5, 0.2), strict=True)]
    histograms = Histograms(tripler(), inputs)
    assert histograms.ranges(min_max)["tripled"] == pytest.approx(3 * np.max(inputs))
    (method,) = methods_to_try("percentile", 95).values()
    assert histograms.ranges(method)["tripled"] == pytest.approx(3 * np.percentile(inputs, 95), rel=2e-3)


def test_dark_samples_do_not_narrow_the_input():
    assert Histograms(tripler(), [noise()[0] / 10]).ranges(min_max)[INPUT_NAME] == 1


def test_entropy_clips_a_lone_outlier_but_not_an_even_spread():
    random = np.random.default_rng(0)
    assert 3 < 40 * entropy(counts_of(np.append(random.normal(size=10**6), 40))) < 6
    assert entropy(counts_of(random.random(10**6))) > 0.98


def test_entropy_is_not_drawn_to_a_flat_background():
    values = np.random.default_rng(0).normal(size=10**6)
    padded = np.concatenate([values, np.repeat([0, 0.07, 0.2], 10**6)])
    assert entropy(counts_of(padded)) == pytest.approx(entropy(counts_of(values)), rel=0.1)


@settings(max_examples=20)
@given(st.dictionaries(st.integers(0, BINS - 1), st.integers(1, 10**9), min_size=1))
def test_every_method_gives_a_range_within_the_peak(filled):
    counts = np.zeros(BINS)
    counts[list(filled)] = list(filled.values())
    assert all(0 < method(counts) <= 1 for method in methods_to_try("auto", None).values())
    assert percentile(counts, 100) == (max(filled) + 1) / BINS


def test_memory_does_not_grow_with_the_pictures():
    graph = FloatGraph(every_block(), SIZE_WH)

    def peak_bytes(count):
        inputs = noise(1) * count
        tracemalloc.start()
        try:
            Histograms(graph, inputs)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(200) < 1.2 * peak_bytes(4)
