import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.decode import TOP_K, Decoder, sigmoid
from edge.errors import InferenceError, UserError
from edge.letterbox import fit
from edge.nms import suppress
from tests.edge.detector.samples import by_field, class_names, quiet_maps, random_maps
from tests.support.models import model_info

WH = (64, 64)
SAME = fit(WH, WH)


def plain_nms(boxes, class_ids, threshold):
    def iou(a, b):
        shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
        return shared and shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)

    kept = []
    for i, box in enumerate(boxes):
        if not any(class_ids[j] == class_ids[i] and iou(boxes[j], box) > threshold for j in kept):
            kept.append(i)
    return kept


def plain_decode(decoder, maps, conf):
    """YOLOv7's formulas, one prediction at a time: (score, class, box), best first."""
    found = []
    for logits, stride, anchors in zip(maps, decoder.info.strides, decoder.info.anchors):
        fields = by_field(decoder, logits)
        for anchor, row, column in itertools.product(*map(range, fields[:, 0].shape)):
            x, y, w, h, score, *classes = (
                1 / (1 + math.exp(-v)) for v in fields[anchor, :, row, column].tolist()
            )
            score *= max(classes) if len(classes) > 1 else 1
            x, y = (2 * x - 0.5 + column) * stride, (2 * y - 0.5 + row) * stride
            w, h = (2 * w) ** 2 * anchors[anchor][0], (2 * h) ** 2 * anchors[anchor][1]
            if score > conf:
                found.append(
                    (score, classes.index(max(classes)), (x - w / 2, y - h / 2, x + w / 2, y + h / 2))
                )
    return sorted(found, key=lambda candidate: -candidate[0])


@pytest.mark.parametrize(
    "classes, strides, anchors",
    [(1, (8, 16, 32), 3), (80, (8, 16, 32), 3), (2, (8,), 1), (3, (8, 16, 32, 64), 4)],
)
def test_decoder_follows_the_formulas(classes, strides, anchors):
    decoder = Decoder(model_info(class_names(classes), strides, anchors), (128, 64), conf=0.3)
    maps = random_maps(decoder)
    scores, class_ids, boxes = zip(*plain_decode(decoder, maps, 0.3))
    kept = plain_nms(boxes, class_ids, 0.45)[:300]
    found = decoder(maps, fit((256, 100), (128, 64)))
    assert found.class_ids.tolist() == [class_ids[i] for i in kept]
    np.testing.assert_allclose(found.scores, np.array(scores)[kept], atol=1e-6)
    in_source = ((np.array(boxes)[kept] - [0, 7, 0, 7]) * 2).clip(0, [256, 100, 256, 100])
    np.testing.assert_allclose(found.boxes, in_source, atol=1e-3)
    assert [values.dtype for values in found] == [np.float32, np.float32, np.int32]


@settings(max_examples=40)
@given(st.integers(0, 300), st.integers(0, 99), st.sampled_from([0, 0.25, 0.5, 1]), st.integers(1, 300))
def test_nms_equals_the_textbook_loop(count, seed, iou, max_det):
    random = np.random.RandomState(seed)
    # Whole numbers give exact areas: IoUs on the threshold, twins and empty boxes all occur.
    corner = random.randint(0, 12, (count, 2))
    boxes = np.hstack([corner, corner + random.randint(0, 6, (count, 2))]).astype(np.float32)
    class_ids = random.randint(0, 2, count)
    assert (
        suppress(boxes, class_ids, iou, max_det).tolist()
        == plain_nms(boxes.tolist(), class_ids, iou)[:max_det]
    )


def test_an_empty_scene_has_empty_arrays_of_the_usual_kind():
    decoder = Decoder(model_info(), WH)
    found = decoder(quiet_maps(decoder), SAME)
    assert [(v.shape, v.dtype) for v in found] == [((0, 4), np.float32), ((0,), np.float32), ((0,), np.int32)]


def test_a_score_must_exceed_the_confidence():
    info = model_info(["one"])
    maps = quiet_maps(Decoder(info, WH))
    maps[0][0, 4, 0, 0] = 0
    assert len(Decoder(info, WH, conf=0.5)(maps, SAME).scores) == 0
    assert Decoder(info, WH, conf=np.nextafter(np.float32(0.5), np.float32(0)))(maps, SAME).scores == [0.5]


@given(st.floats(-80, 17, width=32))
def test_the_objectness_shortcut_never_hides_a_passing_score(logit):
    info = model_info(["one"], strides=(32,), anchors=1)
    maps = [np.full((1, 6, 1, 1), logit, np.float32)]
    (score,) = Decoder(info, (32, 32), conf=0)(maps, SAME).scores
    assert Decoder(info, (32, 32), conf=np.nextafter(score, np.float32(0)))(maps, SAME).scores == [score]


def test_no_fp16_logits_sigmoid_depends_on_the_last_bits_of_exp(monkeypatch):
    logits = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    logits, exp = logits[np.isfinite(logits)].astype(np.float32), np.exp
    expected = sigmoid(logits)
    for error in (-1e-15, 1e-15):  # CUDA's float64 exp() is within 2.3e-16
        monkeypatch.setattr(np, "exp", lambda values, error=error: exp(values) * (1 + error))
        np.testing.assert_array_equal(sigmoid(logits), expected)


def test_overflow_keeps_the_best_scores_not_the_first():
    decoder = Decoder(model_info(["one"]), (320, 320), conf=0, iou=1, max_det=TOP_K)
    maps = random_maps(decoder)
    logits = np.concatenate([by_field(decoder, level)[:, 4].ravel() for level in maps])
    assert len(logits) > TOP_K
    best = np.sort(logits)[::-1][:TOP_K]
    np.testing.assert_allclose(decoder(maps, SAME).scores, 1 / (1 + np.exp(-best)), atol=1e-6)


def test_equal_scores_come_in_map_order():
    decoder = Decoder(model_info(["one"], strides=(32,), anchors=1), (64, 64), iou=1)
    found = decoder([np.zeros((1, 6, 2, 2), np.float32)], SAME)
    assert found.boxes[:, :2].tolist() == [[0, 0], [24, 0], [0, 8], [24, 8]]


def test_a_filtered_class_takes_no_place_and_is_not_relabelled():
    decoder = Decoder(model_info(), WH, conf=[1, 0.25, 0.25], max_det=1)
    maps = quiet_maps(decoder)
    maps[0][0, 4:8, 0, 0] = 9, 9, 8, 0  # red, with green a close second
    maps[0][0, 4:8, 5, 5] = 1, 0, 0, 2  # a weaker blue
    assert decoder(maps, SAME).class_ids.tolist() == [2]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("field", [0, 4, 7])
def test_non_finite_output_is_a_fault_even_in_an_empty_cell(value, field):
    decoder = Decoder(model_info(), WH)
    maps = quiet_maps(decoder)
    maps[1][0, field, 1, 1] = value
    with pytest.raises(InferenceError, match="NaN or infinity"):
        decoder(maps, SAME)


@pytest.mark.filterwarnings("error")
def test_huge_finite_logits_saturate_quietly():
    decoder = Decoder(model_info(), WH)
    maps = quiet_maps(decoder)
    maps[0][0, :6, 1, 1] = 1e30, -1e30, 1e30, -1e30, 1e30, 1e30
    found = decoder(maps, SAME)
    assert (found.scores.tolist(), found.boxes.tolist()) == ([1], [[0, 4, 44, 4]])


@pytest.mark.parametrize(
    "setting",
    [{"conf": 25}, {"conf": np.nan}, {"iou": -0.1}, {"max_det": 0}, {"max_det": TOP_K + 1}],
    ids=str,
)
def test_settings_out_of_range_are_refused(setting):
    with pytest.raises(UserError, match=r"to \d+, not"):
        Decoder(model_info(), WH, **setting)
