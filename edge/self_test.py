"""Proving the GPU path on this machine: the kernels, then a small engine, against the CPU's reference."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Callable, Dict, List, NamedTuple, Tuple

import numpy as np
import onnx

from edge.cuda.errors import GpuError
from edge.cuda.standalone import open_kernels
from edge.decode import Decoder, Detections
from edge.detector import Detector
from edge.errors import InferenceError, UserError
from edge.letterbox import fit, letterbox
from edge.picture import BGR, BGRX, NV12, Picture
from edge.synthetic import make_model, model_info, scene

_NETWORK_WH = (256, 160)
_SOURCE_WH = (642, 362)


class Check(NamedTuple):
    name: str
    passed: bool
    detail: str


def self_test(with_engine: bool = True) -> List[Check]:
    """Needs PyCUDA, nvcc and a GPU; `with_engine` needs TensorRT too. Failures are returned."""
    checks: List[Tuple[str, Callable[[], str]]] = [
        ("letterbox kernel", _letterbox),
        ("decode and NMS kernels", _decode),
    ]
    if with_engine:
        checks += [(precision + " engine", partial(_engine, precision)) for precision in ("fp32", "fp16")]
    results = []
    for name, check in checks:
        try:
            results.append(Check(name, True, check()))
        except (UserError, OSError) as error:
            results.append(Check(name, False, str(error)))
    return results


def _letterbox() -> str:
    random, (width, height) = np.random.RandomState(0), _SOURCE_WH
    formats: Dict[str, List[Tuple[int, ...]]] = {
        BGR: [(height, width, 3)],
        BGRX: [(height, width, 4)],
        NV12: [(height, width), (height // 2, width // 2, 2)],
    }
    worst = 0
    with open_kernels(Decoder(model_info(), _NETWORK_WH)) as kernels:
        for pixel_format, shapes in formats.items():
            picture = Picture(
                pixel_format, tuple(random.randint(0, 256, shape, np.uint8) for shape in shapes)
            )
            expected, _ = letterbox(picture.to_bgr(), _NETWORK_WH)
            levels = np.rint(np.abs(kernels.letterbox(picture) - expected).max() * 255)
            # The kernel repeats OpenCV's portable code. Its ARM builds may round otherwise.
            if not levels <= 2:
                raise GpuError("{} pixels are off by up to {:g} levels of 255".format(pixel_format, levels))
            worst = max(worst, int(levels))
    return "BGR, BGRx and NV12 are within {} levels of OpenCV's".format(worst)


def _decode() -> str:
    random = np.random.RandomState(0)
    decoder = Decoder(model_info(anchors=6), _NETWORK_WH, conf=0.001)
    # Every prediction is a candidate, more than top-k admits, and rounding makes many of them tie.
    maps = [random.normal(size=shape).round(1).astype(np.float32) for shape in decoder.map_shapes]
    expected = decoder(maps, fit(_SOURCE_WH, _NETWORK_WH))
    with open_kernels(decoder) as kernels:
        kernels.letterbox(Picture(BGR, (scene(*_SOURCE_WH),)))
        pixels = _distance(kernels.decode(maps), expected, 0.01)
        maps[-1][0, -1, -1, -1] = np.nan
        try:
            kernels.decode(maps)
        except InferenceError:
            return "{} boxes in the reference's order, within {:.2g} px".format(len(expected.boxes), pixels)
    raise GpuError("a NaN in the network's output went unreported")


def _engine(precision: str) -> str:
    # Without suppression, so that rounding cannot change which of two near-equal boxes survives.
    picture, open_detector = scene(*_SOURCE_WH), partial(Detector, size=(96, 64), conf=0.5, iou=1.0)
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "self-test.onnx")
        onnx.save(make_model(), str(model))
        with open_detector(model, backend="onnxruntime") as reference:
            expected = reference.detect(picture)
        with open_detector(model, backend="tensorrt", precision=precision) as detector:
            found = detector.detect(picture)
    pixels = _distance(_nearest(found, expected), expected, 0.5 if precision == "fp32" else 2)
    return "{} boxes within {:.2g} px of ONNX Runtime's".format(len(expected.boxes), pixels)


def _nearest(found: Detections, expected: Detections) -> Detections:
    """`found` in the order of `expected`, since rounding may swap near-equal scores."""
    if len(found.boxes) != len(expected.boxes):
        return found
    order = np.abs(expected.boxes[:, None] - found.boxes).max(axis=2).argmin(axis=1)
    return Detections(*(values[order] for values in found))


def _distance(found: Detections, expected: Detections, limit_px: float) -> float:
    if found.class_ids.tolist() != expected.class_ids.tolist():
        counts = len(found.boxes), len(expected.boxes)
        raise GpuError(
            "its {} boxes differ from the reference's {} in number, class or order".format(*counts)
        )
    pixels = float(np.abs(found.boxes - expected.boxes).max())
    if not pixels <= limit_px:
        raise GpuError("boxes are off by up to {:.3g} px, and the limit is {}".format(pixels, limit_px))
    return pixels
