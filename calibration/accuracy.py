"""Running a model on the held-out pictures, and saying how much it lost against the float one."""

from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime as ort

from calibration.agreement import SEEN_WITH_LABELS, expected_loss
from calibration.graph import open_on_all_cores
from calibration.pictures import PictureSet
from calibration.progress import progress
from edge.decode import Decoder, Detections
from edge.errors import UserError
from edge.graph_edits import with_input_size
from edge.model_info import INPUT_NAME, ModelInfo
from evaluation.scoring import EVAL_CONF, EVAL_IOU, EVAL_MAX_DET, score

_FAINTEST_OBJECT = 0.1  # a model that scores nothing above this has nothing to agree about


class Measurement(NamedTuple):
    """In points of AP50."""

    estimated_loss: float  # from agreement with the float model
    float_ap50: float | None = None  # these two need labels
    int8_ap50: float | None = None

    @property
    def loss(self) -> float:
        if self.float_ap50 is None or self.int8_ap50 is None:
            return self.estimated_loss
        return self.float_ap50 - self.int8_ap50


class Judge:
    """Holds the float model's results on the held-out pictures. `dataset_names` is None without labels."""

    def __init__(
        self, model: onnx.ModelProto, info: ModelInfo, pictures: PictureSet, dataset_names: list[str] | None
    ) -> None:
        self.pictures, self._info, self._dataset_names = pictures, info, dataset_names
        self._decoder = Decoder(info, pictures.network_wh, EVAL_CONF, EVAL_IOU, EVAL_MAX_DET)
        self._reference = self._detect(model, pictures)
        self._float_ap50 = self._ap50(self._reference)
        if dataset_names is None and not any(
            (each.scores > _FAINTEST_OBJECT).any() for each in self._reference
        ):
            raise UserError(
                f"the model finds nothing in the {len(pictures)} held-out pictures, so the loss cannot "
                "be measured: give pictures that show its objects, or labelled ones with --data"
            )

    def measure(self, model: onnx.ModelProto) -> Measurement:
        found = self._detect(model, self.pictures)
        return Measurement(_estimate(self._reference, found), self._float_ap50, self._ap50(found))

    def estimate(self, model: onnx.ModelProto, indices: list[int]) -> float:
        """The loss by agreement alone, on some of the pictures."""
        found = self._detect(model, self.pictures.take(indices))
        return _estimate([self._reference[index] for index in indices], found)

    def worth_of_one_object(self, indices: list[int]) -> float:
        """In points of AP50, among the objects that these pictures are expected to hold."""
        return 100 / max(1.0, sum(float(self._reference[index].scores.sum()) for index in indices))

    def _detect(self, model: onnx.ModelProto, pictures: PictureSet) -> list[Detections]:
        """With corners as fractions of the picture, as labels have them."""
        session = open_on_all_cores(with_input_size(model, pictures.network_wh))
        results = []
        for tensor, geometry in progress(pictures.letterboxed(), "measuring", len(pictures)):
            found = self._decoder(prediction_maps(session, self._info, tensor), geometry).with_area()
            results.append(found._replace(boxes=found.boxes / np.array(geometry.source_wh * 2, np.float32)))
        return results

    def _ap50(self, found: list[Detections]) -> float | None:
        if self._dataset_names is None:
            return None
        return score(found, self._info.class_names, self.pictures.samples, self._dataset_names).ap50


def _estimate(reference: list[Detections], found: list[Detections]) -> float:
    return SEEN_WITH_LABELS * expected_loss(reference, found)


def prediction_maps(session: ort.InferenceSession, info: ModelInfo, tensor: np.ndarray) -> list[np.ndarray]:
    maps: list[np.ndarray] = session.run(list(info.output_names), {INPUT_NAME: tensor})
    return maps
