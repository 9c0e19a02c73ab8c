"""A network to a verified model file."""

from pathlib import Path

import numpy as np
import onnx
import torch

from edge.backends.onnx_runtime import open_session
from edge.letterbox import network_shape
from edge.model_file import load_model
from edge.model_info import INPUT_NAME
from export.decoded import decode_rows, with_decode
from export.onnx_graph import model_info, to_onnx
from export.verify import (
    HALF_TOLERANCE,
    TOLERANCE,
    largest_difference,
    probe_image,
    run_network,
    save_verified,
)
from networks.network import Network


def export_network(network: Network, destination: Path, *, half_weights: bool = False) -> float:
    """Returns the largest difference between the file's outputs and the network's, after the sigmoid."""
    network = network.for_inference().cpu()
    # A wide and a tall picture prove that height and width are free.
    size, stride = min(network.trained_size, 320), max(network.strides)
    images = [probe_image(network_shape(size, stride, frame_wh)) for frame_wh in ((16, 9), (3, 4))]

    def measure(path: Path) -> float:
        session = open_session(load_model(path)[0], torch.get_num_threads())
        return max(
            largest_difference(session.run(None, {INPUT_NAME: image}), run_network(network, image))
            for image in images
        )

    model = to_onnx(network, half_weights=half_weights)
    return save_verified(model, destination, measure, HALF_TOLERANCE if half_weights else TOLERANCE)


def export_decoded(network: Network, destination: Path, size_wh: tuple[int, int]) -> float:
    """A fixed-size graph with decoded boxes. Their differences count as shares of the picture's size."""
    network = network.for_inference().cpu()
    info, image = model_info(network), probe_image(size_wh)

    def measure(path: Path) -> float:
        wanted = decode_rows(run_network(network, image), info)
        session = open_session(onnx.load_model_from_string(path.read_bytes()), torch.get_num_threads())
        differences = np.abs(session.run(None, {INPUT_NAME: image})[0] - wanted)
        differences[..., :4] /= max(*size_wh, float(network.anchors.max()))
        return float(differences.max())

    return save_verified(with_decode(to_onnx(network), info, size_wh), destination, measure, TOLERANCE)
