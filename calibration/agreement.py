"""The AP50 that a model loses, estimated without labels.

Each of the float model's boxes is taken to be a real object with the probability that its score states.
Both models then have an expected AP50, and the loss is the difference. Two near-equal scores that swap
places cost almost nothing, as with real labels, and a confident box that vanishes costs a whole object.
"""

from collections.abc import Sequence

import numpy as np

from edge.decode import Detections

# The expectation gives INT8 no credit for being right where the float model is wrong. On the models in
# docs/int8.md, labels showed this share of it or less in 21 cases of 22.
SEEN_WITH_LABELS = 0.75
_MATCH_IOU = 0.5
# Classes count equally, as in mAP, once each has this many sure objects. Rarer ones count less.
_FULL_EVIDENCE = 10.0


def expected_loss(reference: Sequence[Detections], found: Sequence[Detections]) -> float:
    """In points of AP50. Each sequence has one Detections a picture, in the same coordinates."""
    truth = np.concatenate([each.scores for each in reference]).astype(np.float64)
    true_classes = np.concatenate([each.class_ids for each in reference])
    order = np.argsort(-np.concatenate([each.scores for each in found]), kind="stable")
    hits = np.concatenate([_hits(*pair) for pair in zip(reference, found, strict=True)])[order]
    classes = np.concatenate([each.class_ids for each in found])[order]
    losses, weights = [], []
    for class_id in np.unique(true_classes):
        objects = np.sort(truth[true_classes == class_id])[::-1]
        losses.append((_precision_sum(objects) - _precision_sum(hits[classes == class_id])) / objects.sum())
        weights.append(min(float(objects @ objects), _FULL_EVIDENCE))
    return 100 * float(np.average(losses, weights=weights)) if losses else 0.0


def _precision_sum(hits: np.ndarray) -> float:
    """AP times the number of objects, from the chance that each box is a hit, in order of rank."""
    return float(hits @ (np.cumsum(hits) / np.arange(1, len(hits) + 1)))


def _hits(reference: Detections, found: Detections) -> np.ndarray:
    """For each found box, the score of the best unclaimed reference box that it matches, or 0."""
    ours, theirs = found.boxes[:, None], reference.boxes[None]
    sides = np.minimum(ours[..., 2:], theirs[..., 2:]) - np.maximum(ours[..., :2], theirs[..., :2])
    shared = sides.clip(min=0).prod(axis=2)
    areas = sum((boxes[..., 2:] - boxes[..., :2]).prod(axis=2) for boxes in (ours, theirs))
    matches = (shared >= _MATCH_IOU * (areas - shared)) & (found.class_ids[:, None] == reference.class_ids)
    hits = np.zeros(len(found.scores))
    for index, row in enumerate(matches):
        if row.any():
            best = row.argmax()
            hits[index] = reference.scores[best]
            matches[:, best] = False
    return hits
