"""Anchors that suit a dataset's boxes."""

import numpy as np
import torch
from torch import Tensor

from training.assignment import MAX_ANCHOR_RATIO

MAX_BOXES = 20_000
ROUNDS = 50


def fit_anchors(sizes_wh: np.ndarray, levels: int, per_level: int) -> Tensor:
    """[levels, per_level, 2], smallest first, by k-means on the logarithms of [n, 2] box sizes in pixels."""
    points = np.log(sizes_wh[:: len(sizes_wh) // MAX_BOXES + 1].astype(np.float64))
    count = levels * per_level
    by_area = points[np.argsort(points.sum(1))]
    centres = by_area[((np.arange(count) + 0.5) / count * len(points)).astype(int)]
    for _ in range(ROUNDS):
        nearest = np.square(points[:, None] - centres).sum(2).argmin(1)
        for index in np.unique(nearest):
            centres[index] = points[nearest == index].mean(0)
    anchors = np.exp(centres[np.argsort(centres.sum(1))]).round(1)
    return torch.from_numpy(anchors).float().view(levels, per_level, 2)


def coverage(anchors: Tensor, sizes_wh: np.ndarray) -> float:
    """The share of boxes that some anchor can be stretched to."""
    ratios = sizes_wh[:, None] / anchors.view(-1, 2).numpy()
    return float((np.maximum(ratios, 1 / ratios).max(2).min(1) < MAX_ANCHOR_RATIO).mean())
