"""A network to a verified model file."""

from pathlib import Path

import numpy as np
import torch

from edge.letterbox import network_shape
from export.onnx_graph import to_onnx
from export.verify import HALF_TOLERANCE, TOLERANCE, save_verified
from networks.network import Network


def export_network(network: Network, destination: Path, *, half_weights: bool = False) -> float:
    """Returns the largest difference between the file's outputs and the network's, after the sigmoid."""
    network = network.for_inference().cpu()

    @torch.no_grad()
    def reference(image: np.ndarray) -> list[np.ndarray]:
        return [level.numpy() for level in network(torch.from_numpy(image))]

    # A wide and a tall picture prove that height and width are free.
    size, stride = min(network.trained_size, 320), max(network.strides)
    sizes_wh = [network_shape(size, stride, frame_wh) for frame_wh in ((16, 9), (3, 4))]
    model = to_onnx(network, half_weights=half_weights)
    return save_verified(
        model, reference, sizes_wh, destination, HALF_TOLERANCE if half_weights else TOLERANCE
    )
