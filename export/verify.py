"""Holding an exported file to the network that it came from."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch

from edge.errors import UserError
from edge.files import atomic_path
from networks.network import Network

log = logging.getLogger("yolov7sd")

# On outputs after the sigmoid. Folding in FP32 leaves about 1e-5, and FP16 weights about 5e-3.
TOLERANCE = 1e-3
HALF_TOLERANCE = 3e-2


def probe_image(size_wh: tuple[int, int]) -> np.ndarray:
    """float32 [1, 3, height, width] in 0..1, with detail at every scale as a photograph has."""
    rng = np.random.default_rng(0)
    layers = [cv2.resize(rng.random((cells, cells, 3), np.float32), size_wh) for cells in (3, 6, 12, 40, 160)]
    picture = 0.5 + 0.45 * (np.sum(layers, axis=0) - len(layers) / 2)
    return np.ascontiguousarray(picture.clip(0, 1).transpose(2, 0, 1)[None])


@torch.no_grad()
def run_network(network: Network, image: np.ndarray) -> list[np.ndarray]:
    maps = [level.numpy() for level in network(torch.from_numpy(image))]
    if not all(np.isfinite(level).all() for level in maps):
        raise UserError("the network gives NaN or infinity, so its weights are damaged; nothing was written")
    return maps


def largest_difference(got: Sequence[np.ndarray], wanted: Sequence[np.ndarray]) -> float:
    """Between two lists of logit maps, after the sigmoid."""
    if not all(np.isfinite(level).all() for level in (*got, *wanted)):
        return np.inf
    pairs = zip(got, wanted, strict=True)
    return max(float(np.abs(np.tanh(first / 2) - np.tanh(second / 2)).max()) / 2 for first, second in pairs)


def save_verified(
    model: onnx.ModelProto, destination: Path, measure: Callable[[Path], float], tolerance: float
) -> float:
    """Write `model` only if the difference that `measure` finds in the file is within `tolerance`."""
    onnx.checker.check_model(model)
    with atomic_path(destination) as scratch:
        scratch.write_bytes(model.SerializeToString())
        difference = measure(scratch)
        if not difference <= tolerance:
            raise UserError(
                f"the exported model differs from its source by {difference:.2g}, and the limit is "
                f"{tolerance:g}; nothing was written"
            )
    log.info("largest difference from the source network: %.2g (limit %g)", difference, tolerance)
    return difference
