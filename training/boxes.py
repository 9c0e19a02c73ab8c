"""Box arithmetic for training. Boxes are [..., 4] as cx, cy, w, h, and broadcast against each other."""

import math

import torch
from torch import Tensor

EPSILON = 1e-7


def decode(logits: Tensor, cells_xy: Tensor, anchors_wh: Tensor, strides: Tensor) -> Tensor:
    """The differentiable twin of the runtime's decode: [n, 4+] logits to [n, 4] boxes in pixels."""
    doubled = logits[:, :4].sigmoid() * 2
    centres = (doubled[:, :2] - 0.5 + cells_xy) * strides[:, None]
    return torch.cat([centres, doubled[:, 2:].square() * anchors_wh], 1)


def from_corners(corners: Tensor) -> Tensor:
    return torch.cat([(corners[..., :2] + corners[..., 2:]) / 2, corners[..., 2:] - corners[..., :2]], -1)


def _corners(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def iou(first: Tensor, second: Tensor) -> Tensor:
    (first_low, first_high), (second_low, second_high) = _corners(first), _corners(second)
    shared = _area((torch.minimum(first_high, second_high) - torch.maximum(first_low, second_low)).clamp(0))
    return shared / (_area(first[..., 2:]) + _area(second[..., 2:]) - shared + EPSILON)


def complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """CIoU (Zheng et al., 2020): IoU less penalties for distance between centres and for shape."""
    (first_low, first_high), (second_low, second_high) = _corners(first), _corners(second)
    overlap = iou(first, second)
    diagonal = (
        (torch.maximum(first_high, second_high) - torch.minimum(first_low, second_low)).square().sum(-1)
    )
    distance = (first[..., :2] - second[..., :2]).square().sum(-1)
    first_angle, second_angle = (torch.atan(box[..., 2] / (box[..., 3] + EPSILON)) for box in (first, second))
    shape = 4 / math.pi**2 * (first_angle - second_angle).square()
    weight = (shape / (1 - overlap + shape + EPSILON)).detach()
    return overlap - distance / (diagonal + EPSILON) - weight * shape
