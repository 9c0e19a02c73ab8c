"""Detections from a torch network, through the runtime's own letterbox, decode and NMS."""

from collections.abc import Sequence

import numpy as np
import torch

from edge.decode import Decoder, Detections
from edge.letterbox import Size, letterbox, network_shape
from evaluation.datasets import Sample
from evaluation.scoring import EVAL_CONF, EVAL_IOU, EVAL_MAX_DET, Scores, as_fractions, match_classes, score
from export.onnx_graph import model_info
from networks.network import Network

BATCH_SIZE = 8


@torch.no_grad()
def predict(network: Network, samples: Sequence[Sample], size: Size | None = None) -> list[Detections]:
    """One result for each sample, with corners as fractions."""
    network = network.for_inference()
    network_wh = network_shape(size or network.trained_size, max(network.strides))
    decoder = Decoder(model_info(network), network_wh, EVAL_CONF, EVAL_IOU, EVAL_MAX_DET)
    found = []
    for start in range(0, len(samples), BATCH_SIZE):
        pictures = [sample.read() for sample in samples[start : start + BATCH_SIZE]]
        inputs, geometries = zip(*(letterbox(bgr, network_wh) for bgr in pictures), strict=True)
        images = torch.from_numpy(np.concatenate(inputs)).to(
            network.anchors.device, memory_format=torch.channels_last
        )
        maps = [level.cpu().contiguous().numpy() for level in network(images)]
        for index, (bgr, geometry) in enumerate(zip(pictures, geometries, strict=True)):
            detections = decoder([level[index : index + 1] for level in maps], geometry)
            found.append(as_fractions(detections.with_area(), bgr))
    return found


def score_network(
    network: Network, samples: Sequence[Sample], dataset_names: Sequence[str], size: Size | None = None
) -> Scores:
    match_classes(network.class_names, dataset_names)  # fails before the work if nothing matches
    return score(predict(network, samples, size), network.class_names, samples, dataset_names)
