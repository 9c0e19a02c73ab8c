"""Which layers are most worth keeping in float."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np
import onnx

from calibration.accuracy import prediction_maps
from calibration.graph import FloatGraph, Layer, open_on_all_cores
from calibration.pictures import PictureSet
from calibration.progress import progress
from edge.decode import OBJECTNESS, sigmoid
from edge.graph_edits import with_input_size
from edge.model_info import BOX_FIELDS, ModelInfo

# Every layer is tried alone on the same few pictures: as many as this much work allows.
_SEARCH_MULTIPLY_ADDS = 10**12
_FEWEST_PROBES, _MOST_PROBES = 2, 16
# However small a float layer is, its input and output must be converted. That is counted as this share
# of the network's work, so that one large offender goes before many slight ones.
_CONVERSION_COST = 0.01


def rank_layers(
    graph: FloatGraph,
    info: ModelInfo,
    quantized: Callable[[Collection[str]], onnx.ModelProto],
    pictures: PictureSet,
    min_int8_share: float,
) -> list[str]:
    """Layers to keep in float, by most error removed for least work. Together they leave `min_int8_share`.

    `quantized` makes the model with the given layers in float.
    """

    def predictions(model: onnx.ModelProto, inputs: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        session = open_on_all_cores(with_input_size(model, pictures.network_wh))
        return (_probabilities(prediction_maps(session, info, tensor), info) for tensor in inputs)

    # The harm is concentrated in a few pictures, so the probes are those that suffer most.
    harm = list(map(_error, predictions(graph.model, pictures), predictions(quantized(()), pictures)))
    affordable = _SEARCH_MULTIPLY_ADDS // (graph.multiply_adds * len(graph.layers))
    probes = pictures.take(np.argsort(harm)[::-1][: np.clip(affordable, _FEWEST_PROBES, _MOST_PROBES)])
    exact = list(predictions(graph.model, probes))

    def worth(layer: Layer) -> float:
        alone = quantized({other.name for other in graph.layers if other is not layer})
        error = sum(map(_error, exact, predictions(alone, probes)))
        return error / (layer.multiply_adds / graph.multiply_adds + _CONVERSION_COST)

    candidates = [layer for layer in graph.layers if graph.int8_share([layer.name]) >= min_int8_share]
    worths = {layer.name: worth(layer) for layer in progress(candidates, "trying layers")}
    ranked: list[str] = []
    for name in sorted(worths, key=worths.__getitem__, reverse=True):
        share = graph.int8_share([*ranked, name])
        if share >= min_int8_share and share > 0:
            ranked.append(name)
    return ranked


def _probabilities(maps: Sequence[np.ndarray], info: ModelInfo) -> np.ndarray:
    """float32 [fields, predictions]: every logit that decoding reads, through the sigmoid."""
    fields = BOX_FIELDS + len(info.class_names)
    levels = [
        level.reshape(-1, fields, level[0, 0].size).swapaxes(0, 1).reshape(fields, -1) for level in maps
    ]
    return sigmoid(np.concatenate(levels, axis=1)[: fields if len(info.class_names) > 1 else BOX_FIELDS])


def _error(exact: np.ndarray, rounded: np.ndarray) -> float:
    """Squared change of objectness, and of boxes and classes as far as there is an object."""
    change = rounded - exact
    objectness = change[OBJECTNESS].copy()
    change *= exact[OBJECTNESS]
    change[OBJECTNESS] = objectness
    return float(np.vdot(change, change))
