"""Raw prediction maps to detections. This is the CPU path, and the reference for decode.cu.

Each anchor of each cell proposes one box, of its best class. Proposals above that class's confidence
are ranked by score, ties going to the earlier (level, anchor, row, column); the best TOP_K enter NMS.
"""

from typing import NamedTuple, Sequence, Tuple, Union

import numpy as np

from edge.errors import InferenceError, UserError
from edge.letterbox import Geometry
from edge.model_info import BOX_FIELDS, ModelInfo
from edge.nms import suppress

TOP_K = 4096
OBJECTNESS = 4  # its place among a prediction's fields
NON_FINITE = (
    "the network's output holds NaN or infinity, so this frame has no result. "
    "If the precision is fp16 or int8, try --precision fp32; otherwise the weights are damaged"
)

Confidence = Union[float, Sequence[float], np.ndarray]


class Detections(NamedTuple):
    """Best score first."""

    boxes: np.ndarray  # float32 [n, 4]: x1, y1, x2, y2 in source pixels
    scores: np.ndarray  # float32 [n]
    class_ids: np.ndarray  # int32 [n]

    @classmethod
    def empty(cls) -> "Detections":
        return cls(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int32))

    def with_area(self) -> "Detections":
        """Without the boxes that lay wholly outside the picture, which clipping has flattened."""
        visible = (self.boxes[:, :2] < self.boxes[:, 2:]).all(axis=1)
        return self if visible.all() else Detections(*(field[visible] for field in self))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """float32, with the same bits as the kernel's.

    Every library's float32 exp() errs differently in the last bit, which would reorder near-equal scores
    between CPU and GPU. So both round a float64 result. Near zero that result, 0.5 + x / 4, can lie exactly
    between two float32s; the numerator moves it off.
    """
    return ((1 + 1e-12) / (1 + np.exp(np.minimum(-logits, 700, dtype=np.float64)))).astype(np.float32)


class Decoder:
    """Decodes the maps of one model at one input size. Holds no per-frame state, so threads can share it.

    `conf` is one number or one per class. A score must exceed it, so 1 switches a class off.
    """

    def __init__(
        self,
        info: ModelInfo,
        network_wh: Tuple[int, int],
        conf: Confidence = 0.25,
        iou: float = 0.45,
        max_det: int = 300,
    ) -> None:
        self.info, self.network_wh, self.iou, self.max_det = info, network_wh, iou, max_det
        self.class_conf = np.full(len(info.class_names), conf, np.float32)
        for name, values in (("confidence", self.class_conf.tolist()), ("IoU threshold", [iou])):
            for value in values:
                if not 0 <= value <= 1:
                    raise UserError("the {} is a fraction from 0 to 1, not {:g}".format(name, value))
        if not 1 <= max_det <= TOP_K:
            raise UserError("the detection limit (max-det) is 1 to {}, not {}".format(TOP_K, max_det))
        self.fields = BOX_FIELDS + len(info.class_names)
        self.map_shapes = [
            (1, len(anchors) * self.fields, network_wh[1] // stride, network_wh[0] // stride)
            for stride, anchors in zip(info.strides, info.anchors)
        ]
        # A score never exceeds its objectness, so below this logit nothing can pass. The margin covers
        # rounding: the floor saves work and never decides a result.
        lowest = float(self.class_conf.min()) * (1 - 1e-5)
        self.objectness_floor = np.float32(np.log(lowest / (1 - lowest)) if lowest > 1e-30 else -np.inf)
        self.priors = [self._level_priors(level) for level in range(len(info.strides))]

    def __call__(self, maps: Sequence[np.ndarray], geometry: Geometry) -> Detections:
        """`maps` are as `ModelInfo` describes. Raises InferenceError if any value is not finite."""
        rows, priors = self._above_floor(maps)
        if not len(rows):
            return Detections.empty()
        scores, class_ids = self._score(rows)
        passed = np.flatnonzero(scores > self.class_conf[class_ids])
        ranked = passed[np.argsort(-scores[passed], kind="stable")[:TOP_K]]
        boxes = _corners(rows[ranked, :4], priors[ranked])
        kept = suppress(boxes, class_ids[ranked], self.iou, self.max_det)
        best = ranked[kept]
        return Detections(geometry.to_source(boxes[kept]), scores[best], class_ids[best].astype(np.int32))

    def _level_priors(self, level: int) -> np.ndarray:
        """float32 [anchors * rows * columns, 5]: column - 0.5, row - 0.5, anchor w, anchor h, stride."""
        anchors = np.array(self.info.anchors[level], np.float32)
        height, width = self.map_shapes[level][2:]
        priors = np.empty((len(anchors), height, width, 5), np.float32)
        priors[..., 0] = np.arange(width) - 0.5
        priors[..., 1] = np.arange(height)[:, None] - 0.5
        priors[..., 2:4] = anchors[:, None, None]
        priors[..., 4] = self.info.strides[level]
        return priors.reshape(-1, 5)

    def _above_floor(self, maps: Sequence[np.ndarray]) -> Tuple[np.ndarray, np.ndarray]:
        """The logits [n, fields] and priors [n, 5] of the predictions whose objectness could pass."""
        shapes = [logits.shape for logits in maps]
        if shapes != self.map_shapes:
            raise InferenceError("the network gave maps {}, expected {}".format(shapes, self.map_shapes))
        rows, priors = [], []
        for logits, level_priors in zip(maps, self.priors):
            cells = logits.shape[2] * logits.shape[3]
            logits = np.asarray(logits, np.float32).reshape(-1, self.fields, cells)
            # A dot product is the fastest pass over memory that numpy has; NaN and infinity survive it.
            if not np.isfinite(np.vdot(logits, logits)) and not np.isfinite(logits).all():
                raise InferenceError(NON_FINITE)
            found = (logits[:, OBJECTNESS] > self.objectness_floor).ravel().nonzero()[0]
            anchor, cell = np.divmod(found, cells)
            rows.append(logits[anchor, :, cell])
            priors.append(level_priors.take(found, axis=0))
        return np.concatenate(rows), np.concatenate(priors)

    def _score(self, rows: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        objectness = sigmoid(rows[:, OBJECTNESS])
        if len(self.class_conf) == 1:  # a lone class's logit is never trained
            return objectness, np.zeros(len(rows), np.intp)
        class_ids = rows[:, BOX_FIELDS:].argmax(axis=1)
        return objectness * sigmoid(rows[np.arange(len(rows)), BOX_FIELDS + class_ids]), class_ids


def _corners(logits: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """float32 [n, 4] in network pixels. The kernel does the same float32 steps in this order."""
    doubled = sigmoid(logits) * np.float32(2)
    centre = (doubled[:, :2] + priors[:, :2]) * priors[:, 4:]
    half = doubled[:, 2:] * doubled[:, 2:] * priors[:, 2:4] * np.float32(0.5)
    return np.concatenate([centre - half, centre + half], axis=1)
