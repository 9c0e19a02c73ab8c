"""The largest magnitude that each feature map is to hold in INT8. Anything beyond it is clipped.

ONNX Runtime's own calibrators keep every activation of a batch in memory and know nothing of shared
scales. Here each picture is added to fixed histograms and forgotten, and all methods read the same ones.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import cv2
import numpy as np

from calibration.graph import FloatGraph
from edge.errors import UserError
from edge.model_info import INPUT_NAME

BINS = 2048
LEVELS = 127  # on each side of zero
_SMALLEST_RANGE = 1e-2  # for a map that is all zeros; its scale is still a normal FP16 number
_ENTROPY_STEP = 16  # bins between the thresholds that are tried

# Counts of magnitudes in equal bins from 0 to the peak, to the range as a fraction of the peak.
Method = Callable[[np.ndarray], float]


def min_max(counts: np.ndarray) -> float:
    return 1.0


def percentile(counts: np.ndarray, percent: float) -> float:
    """Clips all but `percent` of the values."""
    below = np.cumsum(counts)
    return float(np.searchsorted(below, below[-1] * (percent / 100)) + 1) / len(counts)


def entropy(counts: np.ndarray) -> float:
    """The threshold at which clipping and rounding change the distribution least, by KL divergence."""
    # Letterbox padding and other flat areas put whole planes into single bins. Such spikes would win the
    # comparison for the narrowest range, so each bin is capped near the median of its neighbours.
    neighbours = np.lib.stride_tricks.sliding_window_view(np.pad(counts, 8, mode="reflect"), 17)
    counts = np.minimum(counts, 2 * np.median(neighbours, axis=1) + 1)

    def divergence(end: int) -> float:
        clipped = counts[:end].copy()
        clipped[-1] += counts[end:].sum()
        used = clipped > 0
        level = (np.arange(end) * (LEVELS + 1) // end)[used]
        rounded = np.bincount(level, counts[:end][used])[level] / np.bincount(level)[level]
        if not rounded.all():  # the clipped values would land where there were none
            return np.inf
        exact = clipped[used] / clipped.sum()
        return float(exact @ np.log(exact * counts.sum() / rounded))

    return min(range(len(counts), LEVELS, -_ENTROPY_STEP), key=divergence) / len(counts)


def methods_to_try(method: str, percent: float | None) -> dict[str, Method]:
    """By the name that a report gives them, and from the one that usually clips least."""
    percents = (99.999, 99.99) if percent is None else (percent,)
    methods: dict[str, Method] = {"minmax": min_max}
    methods |= {f"percentile {value}": partial(percentile, percent=value) for value in percents}
    methods["entropy"] = entropy
    if percent is not None:
        method = "percentile"
    return {name: function for name, function in methods.items() if method in ("auto", name.split()[0])}


class Histograms:
    """The magnitudes seen in every feature map. `inputs` is read twice: for peaks, and then for counts."""

    def __init__(self, graph: FloatGraph, inputs: Iterable[np.ndarray]) -> None:
        read = {name for layer in graph.layers for name in layer.inputs}
        # What a copier drops, such as the low values that a max pool passes over, needs no room.
        self._groups = [
            (group, [name for name in group if name in read] or group) for group in graph.scale_groups
        ]
        names = [name for _, measured in self._groups for name in measured if name != INPUT_NAME]
        session = graph.session_showing(names)

        def magnitudes() -> Iterator[tuple[str, np.ndarray]]:
            for tensor in inputs:
                for name, values in zip(names, session.run(None, {INPUT_NAME: tensor}), strict=True):
                    yield name, np.abs(values).reshape(-1, 1)

        self._peaks = dict.fromkeys(names, _SMALLEST_RANGE)
        for name, values in magnitudes():
            peak = float(values.max())
            if not np.isfinite(peak):
                raise UserError(f"the model's {name} holds NaN or infinity, so its weights are damaged")
            self._peaks[name] = max(self._peaks[name], peak)
        self._counts = {name: np.zeros(BINS) for name in names}
        for name, values in magnitudes():
            top = self._peaks[name] * (1 + 1e-6)  # OpenCV leaves out the upper edge
            self._counts[name] += cv2.calcHist([values], [0], None, [BINS], [0, top]).ravel()

    def ranges(self, method: Method) -> dict[str, float]:
        """A range for every feature map: the widest that any map of its group calls for."""
        own = {name: method(counts) * self._peaks[name] for name, counts in self._counts.items()}
        own[INPUT_NAME] = 1.0  # however dark the samples are, the camera can see white
        ranges: dict[str, float] = {}
        for group, measured in self._groups:
            widest = max(_SMALLEST_RANGE, *(own[name] for name in measured))
            ranges |= dict.fromkeys(group, float(np.float32(widest)))
        return ranges
