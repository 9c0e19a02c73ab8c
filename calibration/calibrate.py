"""Calibration from start to finish: choose pictures, find ranges, measure, spare layers, write."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from calibration.accuracy import Judge, Measurement
from calibration.graph import FloatGraph
from calibration.pictures import PictureSet, chosen_pictures
from calibration.qdq import quantize
from calibration.ranges import Histograms, methods_to_try
from calibration.sensitivity import rank_layers
from calibration.settings import Settings
from calibration.sources import Location, evenly, find_sources
from calibration.tensorrt_cache import cache_header, cache_text
from calibration.weights import weight_scales
from edge.errors import UserError
from edge.files import atomic_path
from edge.graph_edits import without_quantization
from edge.letterbox import Size
from edge.model_file import ModelName, find_model, load_model

log = logging.getLogger("yolov7sd")

# Methods are compared on as many held-out pictures as this much work allows for each.
_TRIAL_MULTIPLY_ADDS = 3 * 10**11
_FEWEST_TRIAL_PICTURES, _MOST_TRIAL_PICTURES = 32, 500
# AP on a few hundred new pictures scatters by half a point around the estimate. So without labels, layers
# are kept in float, as far as that helps, until the estimate is down to this share of the limit.
_AIM_WITHOUT_LABELS = 0.25
_WORTHWHILE_GAIN = 0.05  # of the limit; less does not pay for more float layers


class Report(NamedTuple):
    model_path: Path
    cache_path: Path
    method: str
    range_pictures: int
    held_out_pictures: int
    measurement: Measurement
    int8_share: float  # of multiply-adds, 0..1
    float_layers: tuple[str, ...]  # most sensitive first

    @property
    def loss(self) -> float:
        """Points of AP50: measured if there were labels, and otherwise estimated from agreement."""
        return self.measurement.loss

    def summary(self) -> str:
        _, before, after = self.measurement
        basis = (
            "estimated without labels" if before is None else f"{before:.2f} in float, {after:.2f} in INT8"
        )
        rows = {
            "ranges": f"{self.method}, from {self.range_pictures} pictures",
            "AP50 lost": f"{self.loss:.2f} on {self.held_out_pictures} other pictures ({basis})",
            "in INT8": f"{self.int8_share:.1%} of multiply-adds",
            "in float": ", ".join(self.float_layers) or "no layers",
            "model": self.model_path,
            "cache": self.cache_path,
        }
        return "\n".join(f"{title:<11}{text}" for title, text in rows.items())


def calibrate(
    model: ModelName,
    out: Location,
    images: Location | None = None,
    data: Location | None = None,
    size: Size | None = None,
    settings: Settings | None = None,
) -> Report:
    """Write the Q/DQ model to `out`, and a TensorRT calibration cache beside it.

    `images` is a folder, a video or a dataset; `data` is a labelled dataset. Either will do. If the loss
    cannot be brought within the limit, this raises UserError and writes nothing.
    """
    settings, out = settings or Settings(), Path(out).expanduser()
    header = cache_header(settings.tensorrt)
    loaded, info = load_model(model)
    _check_destination(out, find_model(model))
    sources = find_sources(images, data, info.class_names)
    size = info.trained_size if size is None else size
    with chosen_pictures(sources, size, max(info.strides), settings.count) as (pictures, held_out):
        log.info("%d pictures for the ranges, and %d others to measure on", len(pictures), len(held_out))
        graph = FloatGraph(without_quantization(loaded), pictures.network_wh)
        judge = Judge(graph.model, info, held_out, sources.dataset.class_names if sources.dataset else None)
        scales = weight_scales(graph, pictures)
        method, ranges = _best_ranges(graph, scales, pictures, judge, settings)
        quantized = partial(quantize, graph, ranges, weight_scales=scales)
        ranking = partial(rank_layers, graph, info, quantized, pictures, settings.min_int8 / 100)
        float_layers, measurement = _spare_layers(quantized, ranking, judge, settings)
    cache_path = out.with_suffix(".cache")
    with atomic_path(out) as model_file, atomic_path(cache_path) as cache_file:
        onnx.save(quantized(float_layers), model_file, format="protobuf")
        cache_file.write_bytes(cache_text(header, graph, ranges, float_layers).encode())
    share = graph.int8_share(float_layers)
    return Report(out, cache_path, method, len(pictures), len(held_out), measurement, share, float_layers)


def _check_destination(out: Path, model_path: Path) -> None:
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise UserError(f"--out must name an .onnx file, not {out}")
    if out.exists() and out.samefile(model_path):
        raise UserError(f"--out would overwrite the model itself: try {out.with_suffix('.int8.onnx')}")
    out.parent.mkdir(parents=True, exist_ok=True)


def _best_ranges(
    graph: FloatGraph,
    scales: Mapping[str, np.ndarray],
    pictures: PictureSet,
    judge: Judge,
    settings: Settings,
) -> tuple[str, dict[str, float]]:
    """Agreement decides even where there are labels: AP is too noisy to tell the methods apart, and
    picking its best draw would flatter the result."""
    histograms = Histograms(graph, pictures)
    methods = methods_to_try(settings.method, settings.percentile)
    ranges = {name: histograms.ranges(method) for name, method in methods.items()}
    if len(ranges) == 1:
        return ranges.popitem()
    count = max(_TRIAL_MULTIPLY_ADDS // graph.multiply_adds, _FEWEST_TRIAL_PICTURES)
    indices = evenly(range(len(judge.pictures)), min(count, _MOST_TRIAL_PICTURES))
    # Clipping harms rare objects that these pictures may lack, so a narrower method must win clearly.
    margin = judge.worth_of_one_object(indices) / 2
    best, to_beat = "", np.inf
    for name in ranges:
        loss = judge.estimate(quantize(graph, ranges[name], (), scales), indices)
        log.info("%s: estimated to lose %.2f AP50", name, loss)
        if loss < to_beat:
            best, to_beat = name, loss - margin
    return best, ranges[best]


def _spare_layers(
    quantized: Callable[[Collection[str]], onnx.ModelProto],
    ranking: Callable[[], list[str]],
    judge: Judge,
    settings: Settings,
) -> tuple[tuple[str, ...], Measurement]:
    """Keep no layers in float, then the 1, 2, 4 ... most sensitive, until the loss is small enough."""
    attempts: dict[tuple[str, ...], Measurement] = {}

    def suffices(layers: Sequence[str]) -> bool:
        result = attempts[tuple(layers)] = judge.measure(quantized(layers))
        log.info("with %d in float, INT8 loses %.2f AP50", len(layers), result.loss)
        return result.loss <= settings.max_loss * (_AIM_WITHOUT_LABELS if result.int8_ap50 is None else 1)

    if not suffices([]):
        log.info("looking for the most sensitive layers, to lose less")
        ranked, count = ranking(), 0
        while count < len(ranked):
            count = max(1, 2 * count)
            if suffices(ranked[:count]):
                break
    least = min(result.loss for result in attempts.values())
    if least > settings.max_loss:
        raise UserError(
            f"INT8 loses {least:.2f} points of AP50 at best with {settings.min_int8:g}% of "
            f"multiply-adds in INT8, and the limit is {settings.max_loss:g}. Nothing was written. "
            "Give more pictures, lower --min-int8, raise --max-loss, or use FP16"
        )
    good_enough = min(least + _WORTHWHILE_GAIN * settings.max_loss, settings.max_loss)
    return next(attempt for attempt in attempts.items() if attempt[1].loss <= good_enough)
