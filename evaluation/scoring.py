"""Average precision, by COCO's rules, on faster-coco-eval."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from edge.decode import Detections
from edge.detector import Detector
from edge.errors import UserError
from evaluation.datasets.samples import CROWD, ORDINARY, Sample

log = logging.getLogger("yolov7sd")

# What a detector is set to for scoring: nearly every box, so that the whole curve is drawn.
EVAL_CONF = 0.001
EVAL_IOU = 0.6
EVAL_MAX_DET = 100

RECALLS = np.linspace(0, 1, 101)
_IGNORED_AREA = 2.0  # the evaluator ignores labels whose area is out of range, which is VOC's `difficult`


class ClassScore(NamedTuple):
    labels: int
    ap50: float  # 0..100
    ap50_95: float
    precision: np.ndarray  # 0..1 at each of RECALLS, at IoU 0.5
    confidence: np.ndarray  # the threshold that reaches each of RECALLS; 0 where none does


class Scores(NamedTuple):
    classes: dict[str, ClassScore]  # those that have labels
    images: int

    @property
    def ap50(self) -> float:
        return float(np.mean([score.ap50 for score in self.classes.values()]))

    @property
    def ap50_95(self) -> float:
        return float(np.mean([score.ap50_95 for score in self.classes.values()]))

    @property
    def precision(self) -> np.ndarray:
        """The mean over classes at each of RECALLS."""
        return np.mean([score.precision for score in self.classes.values()], axis=0)

    def best_f1(self) -> tuple[float, float]:
        """(confidence, F1) where the mean F1 over classes is highest."""
        thresholds = np.arange(1, 100) / 100
        curves = []
        for score in self.classes.values():
            reached = np.maximum((score.confidence >= thresholds[:, None]).sum(1) - 1, 0)
            precision, recall = score.precision[reached], RECALLS[reached]
            curves.append(2 * precision * recall / np.maximum(precision + recall, 1e-9))
        f1 = np.mean(curves, axis=0)
        best = np.flatnonzero(f1 == f1.max())  # the curve is interpolated, so only a plateau's end is exact
        return float(thresholds[best[-1]]), float(f1.max())

    def to_dict(self) -> dict[str, Any]:
        confidence, f1 = self.best_f1()
        return {
            "images": self.images,
            "ap50": self.ap50,
            "ap50_95": self.ap50_95,
            "best_f1": f1,
            "best_f1_confidence": confidence,
            "classes": {
                name: {"labels": score.labels, "ap50": score.ap50, "ap50_95": score.ap50_95}
                for name, score in self.classes.items()
            },
        }

    def table(self) -> str:
        rows = [(name, score.labels, score.ap50, score.ap50_95) for name, score in self.classes.items()]
        rows.append(("all", sum(row[1] for row in rows), self.ap50, self.ap50_95))
        width = max(len("class"), *(len(row[0]) for row in rows))
        lines = [f"{'class':<{width}}  labels   AP50  AP50-95"]
        lines += [f"{name:<{width}}  {labels:6d}  {ap50:5.1f}  {ap:7.1f}" for name, labels, ap50, ap in rows]
        confidence, f1 = self.best_f1()
        return "\n".join([*lines, f"{self.images} images; best F1 is {f1:.2f}, at --conf {confidence:.2f}"])


def as_fractions(found: Detections, bgr: np.ndarray) -> Detections:
    """The same detections with corners as fractions of the picture, as labels have them."""
    height, width = bgr.shape[:2]
    return found._replace(boxes=found.boxes / np.array([width, height] * 2, np.float32))


def detect_all(detect: Callable[[np.ndarray], Detections], samples: Sequence[Sample]) -> list[Detections]:
    """Run `detect` on each sample's BGR picture. The corners come back as fractions."""
    pictures = (sample.read() for sample in samples)
    return [as_fractions(detect(bgr), bgr) for bgr in pictures]


def match_classes(model_names: Sequence[str], dataset_names: Sequence[str]) -> np.ndarray:
    """For each of the model's classes, the dataset's class of the same name in any case, or -1."""
    by_name = {name.casefold(): index for index, name in enumerate(dataset_names)}
    by_name |= {name: index for index, name in enumerate(dataset_names)}
    matched = np.array([by_name.get(name, by_name.get(name.casefold(), -1)) for name in model_names])
    if (matched < 0).all():
        raise UserError(
            f"the model's classes ({', '.join(model_names)}) share no name with "
            f"the dataset's ({', '.join(dataset_names)})"
        )
    return matched


def score(
    found: Sequence[Detections],
    model_names: Sequence[str],
    samples: Sequence[Sample],
    dataset_names: Sequence[str],
) -> Scores:
    """Score one Detections per sample, with corners as fractions, over the classes that both sides name."""
    to_dataset = match_classes(model_names, dataset_names)
    class_ids = sorted(set(to_dataset.tolist()) - {-1})
    labels, detections = [], []
    for image, (sample, result) in enumerate(zip(samples, found, strict=True)):
        for entry, kind in zip(_entries(image, sample.boxes, sample.class_ids), sample.kinds, strict=True):
            labels.append(
                entry | {"iscrowd": int(kind == CROWD), "area": 0.5 if kind == ORDINARY else _IGNORED_AREA}
            )
        entries = _entries(image, result.boxes, to_dataset[result.class_ids])
        for entry, confidence in zip(entries, result.scores.tolist(), strict=True):
            detections.append(entry | {"iscrowd": 0, "area": 0.5, "score": confidence})
    counted = [sample.class_ids[sample.kinds == ORDINARY] for sample in samples]
    counts = np.bincount(np.concatenate([np.zeros(0, np.int64), *counted]), minlength=len(dataset_names))
    if not counts[class_ids].any():
        raise UserError("the pictures to score on have no labels of the model's classes")

    def as_coco(annotations: list[dict[str, Any]]) -> COCO:
        return COCO(
            {
                "images": [{"id": image} for image in range(len(samples))],
                "categories": [{"id": class_id} for class_id in class_ids],
                "annotations": [entry | {"id": number} for number, entry in enumerate(annotations, start=1)],
            }
        )

    evaluator = COCOeval_faster(as_coco(labels), as_coco(detections), "bbox", print_function=log.debug)
    evaluator.params.areaRng, evaluator.params.areaRngLbl = [[0, 1]], ["all"]
    evaluator.params.maxDets = [EVAL_MAX_DET]
    evaluator.evaluate()
    evaluator.accumulate()
    # Both are [IoU threshold, recall, class, area range, limit].
    precision, confidence = (evaluator.eval[key][..., 0, 0] for key in ("precision", "scores"))
    classes = {
        dataset_names[class_id]: ClassScore(
            int(counts[class_id]),
            100 * float(precision[0, :, column].mean()),
            100 * float(precision[:, :, column].mean()),
            precision[0, :, column],
            confidence[0, :, column],
        )
        for column, class_id in enumerate(class_ids)
        if counts[class_id]
    }
    return Scores(classes, len(samples))


def score_model(
    model: str | Path, samples: Sequence[Sample], dataset_names: Sequence[str], **detector_options: Any
) -> Scores:
    """Score a model file, engine or bundled model as the camera loop would run it."""
    with Detector(model, conf=EVAL_CONF, iou=EVAL_IOU, max_det=EVAL_MAX_DET, **detector_options) as detector:
        names = detector.info.class_names
        match_classes(names, dataset_names)  # fails before the work if nothing matches
        return score(detect_all(detector.detect, samples), names, samples, dataset_names)


def _entries(image: int, corners: np.ndarray, class_ids: np.ndarray) -> list[dict[str, Any]]:
    # IoU does not change when an axis is scaled, so fractions score exactly as pixels do.
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).tolist()
    return [
        {"image_id": image, "category_id": class_id, "bbox": box}
        for box, class_id in zip(boxes, class_ids.tolist(), strict=True)
    ]
