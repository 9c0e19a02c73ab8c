import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibration.agreement import expected_loss
from edge.decode import Detections
from evaluation.datasets.samples import Label, make_sample
from evaluation.scoring import score


def detections(*rows):
    """From (left, score, class): squares of side 0.1, side by side."""
    table = np.array(sorted(rows, key=lambda row: -row[1]), np.float32).reshape(-1, 3)
    boxes = table[:, :1] * np.float32([1, 0, 1, 0]) + np.float32([0, 0, 0.1, 0.1])
    return Detections(boxes, table[:, 1], table[:, 2].astype(np.int32))


SURE = [detections((0, 1, 0))] * 100
ROWS = st.lists(st.tuples(st.floats(0, 0.9), st.floats(0.001, 1), st.integers(0, 2)), max_size=6)
PICTURES = st.lists(ROWS.map(lambda rows: detections(*rows)), min_size=3, max_size=3)


@given(PICTURES)
def test_the_same_boxes_lose_nothing(reference):
    assert expected_loss(reference, reference) == 0


@given(PICTURES, PICTURES)
def test_nothing_beats_the_float_model(reference, found):
    assert -1e-9 <= expected_loss(reference, found) <= 100 + 1e-9


@pytest.mark.parametrize("fault", [(), [(0.05, 0.5, 0)], [(0, 1, 1)]], ids=["gone", "moved", "renamed"])
def test_each_lost_object_of_a_hundred_costs_a_point(fault):
    assert expected_loss(SURE, SURE[3:] + [detections(*fault)] * 3) == pytest.approx(3)


def test_slight_shifts_and_faint_extra_boxes_cost_nothing():
    assert expected_loss(SURE, [detections((0.01, 0.9, 0), (0.5, 0.01, 0))] * 100) == 0


def test_a_class_that_is_hardly_there_does_not_weigh_like_a_real_one():
    reference = [*SURE, detections((0, 0.3, 1))]
    assert 0 < expected_loss(reference, [*SURE, detections()]) < 0.5


def test_it_predicts_the_loss_that_labels_show(tmp_path):
    random = np.random.default_rng(0)
    scores = random.uniform(0.01, 1, 6000)
    noisy = (scores + random.normal(0, 0.2, len(scores))).clip(0.001, None)
    reference, found = ([detections((0, value, 0)) for value in values] for values in (scores, noisy))
    is_real = random.random(len(scores)) < scores
    samples = [make_sample(tmp_path, [Label((0, 0, 0.1, 0.1), 0)] * int(real)) for real in is_real]
    before, after = (score(results, ["a"], samples, ["a"]).ap50 for results in (reference, found))
    assert before - after > 3
    assert expected_loss(reference, found) == pytest.approx(before - after, abs=1)
