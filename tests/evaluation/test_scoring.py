from pathlib import Path

import numpy as np
import pytest

from edge.decode import Detections
from edge.errors import UserError
from evaluation.datasets.samples import DIFFICULT, Label, make_sample
from evaluation.scoring import score

LEFT, RIGHT, BELOW = (0, 0, 0.4, 0.4), (0.5, 0, 0.9, 0.4), (0, 0.5, 0.4, 0.9)


def scored(labels, detections, model_names=("cat",), dataset_names=("cat",)):
    """`detections` are (corners, score, class)."""
    boxes, scores, class_ids = zip(*detections, strict=True) if detections else ((), (), ())
    found = Detections(np.float32(boxes).reshape(-1, 4), np.float32(scores), np.int32(class_ids))
    return score([found], model_names, [make_sample(Path("a.jpg"), labels)], dataset_names)


def test_ap_is_the_area_under_the_interpolated_curve():
    scores = scored([Label(LEFT, 0), Label(RIGHT, 0)], [(LEFT, 0.9, 0), (BELOW, 0.8, 0), (RIGHT, 0.7, 0)])
    assert scores.ap50 == pytest.approx(100 * (51 + 50 * 2 / 3) / 101)


def test_ap50_95_averages_over_thresholds():
    scores = scored([Label(LEFT, 0)], [((0, 0, 0.4, 0.4 * 0.72), 0.9, 0)])
    assert (scores.ap50, scores.ap50_95) == pytest.approx((100, 50))


def test_no_detections_score_zero():
    assert scored([Label(LEFT, 0)], []).to_dict()["ap50"] == 0


@pytest.mark.parametrize("extra", [[], [(RIGHT, 0.95, 0)]])
def test_a_difficult_box_is_neither_demanded_nor_punished(extra):
    scores = scored([Label(LEFT, 0), Label(RIGHT, 0, DIFFICULT)], [*extra, (LEFT, 0.9, 0)])
    assert scores.ap50 == pytest.approx(100)
    assert scores.classes["cat"].labels == 1


def test_a_small_box_inside_a_difficult_one_is_still_wrong():
    scores = scored(
        [Label(LEFT, 0), Label(RIGHT, 0, DIFFICULT)], [((0.5, 0, 0.6, 0.1), 0.95, 0), (LEFT, 0.9, 0)]
    )
    assert scores.ap50 == pytest.approx(50)


def test_classes_match_by_name_not_number():
    scores = scored(
        [Label(LEFT, 0), Label(RIGHT, 1), Label(BELOW, 2)],
        [(BELOW, 0.99, 0), (LEFT, 0.9, 2), (RIGHT, 0.9, 1)],
        model_names=["bus", "Dog", "cat"],
        dataset_names=["cat", "dog", "yak"],
    )
    assert {name: round(entry.ap50) for name, entry in scores.classes.items()} == {"cat": 100, "dog": 100}


def test_no_name_in_common_is_an_error():
    with pytest.raises(UserError, match=r"aeroplane.*airplane"):
        scored([Label(LEFT, 0)], [], ["aeroplane"], ["airplane"])


def test_the_best_f1_confidence_separates_right_from_wrong():
    scores = scored([Label(LEFT, 0), Label(RIGHT, 0)], [(LEFT, 0.9, 0), (RIGHT, 0.605, 0), (BELOW, 0.4, 0)])
    confidence, f1 = scores.best_f1()
    assert 0.4 < confidence < 0.605
    assert f1 == pytest.approx(1)
