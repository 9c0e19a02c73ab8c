"""Holding an exported file to the network that it came from."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime

from edge.errors import UserError
from edge.files import atomic_path
from edge.model_file import load_model
from edge.model_info import INPUT_NAME

log = logging.getLogger("yolov7sd")

# On outputs after the sigmoid. Folding in FP32 leaves about 1e-5, and FP16 weights about 5e-3.
TOLERANCE = 1e-3
HALF_TOLERANCE = 3e-2

Reference = Callable[[np.ndarray], Sequence[np.ndarray]]


def probe_image(size_wh: tuple[int, int]) -> np.ndarray:
    """float32 [1, 3, height, width] in 0..1, with detail at every scale as a photograph has."""
    rng = np.random.default_rng(0)
    layers = [cv2.resize(rng.random((cells, cells, 3), np.float32), size_wh) for cells in (3, 6, 12, 40, 160)]
    picture = 0.5 + 0.45 * (np.sum(layers, axis=0) - len(layers) / 2)
    return np.ascontiguousarray(picture.clip(0, 1).transpose(2, 0, 1)[None])


def save_verified(
    model: onnx.ModelProto,
    reference: Reference,
    sizes_wh: Sequence[tuple[int, int]],
    destination: Path,
    tolerance: float = TOLERANCE,
) -> float:
    """Write `model` only if, read back as the runtime reads it, it gives `reference`'s maps at each size."""
    with atomic_path(destination) as scratch:
        onnx.checker.check_model(model)
        scratch.write_bytes(model.SerializeToString())
        session = onnxruntime.InferenceSession(
            load_model(scratch)[0].SerializeToString(), providers=["CPUExecutionProvider"]
        )
        differences = []
        for image in map(probe_image, sizes_wh):
            for got, wanted in zip(session.run(None, {INPUT_NAME: image}), reference(image), strict=True):
                finite = np.isfinite(got).all() and np.isfinite(wanted).all()
                differences.append(
                    np.abs(np.tanh(got / 2) - np.tanh(wanted / 2)).max() / 2 if finite else np.inf
                )
        difference = float(max(differences))
        if difference == np.inf:
            raise UserError(
                "the network gives NaN or infinity, so its weights are damaged; nothing was written"
            )
        if difference > tolerance:
            raise UserError(
                f"the exported model differs from its source by {difference:.2g}, and the limit is "
                f"{tolerance:g}; nothing was written"
            )
    log.info("largest difference from the source network: %.2g (limit %g)", difference, tolerance)
    return difference
