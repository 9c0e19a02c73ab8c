"""YOLOv7's detection loss: box, objectness and class terms over the assigned slots."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import one_hot

from networks.network import BOX_FIELDS
from training import boxes
from training.assignment import COARSE_REACH, FINE_REACH, Grid, Slots, candidates, simota
from training.batches import Targets

AUXILIARY_WEIGHT = 0.25


class Terms(NamedTuple):
    box: Tensor
    objectness: Tensor
    classes: Tensor


@dataclass(frozen=True)
class DetectionLoss:
    """`anchors` is [levels, anchors, 2] in pixels, and `gains` weigh (box, objectness, classes).

    With `per_level`, terms are averaged as upstream YOLOv7 does: within each level, with its fixed balance.
    Otherwise they are summed over slots and divided by the number of positives, which needs no retuning
    for another size, class count or number of levels.
    """

    anchors: Tensor
    strides: Sequence[int]
    gains: tuple[float, float, float] = (5.0, 1.0, 1.0)
    use_simota: bool = True
    paper_form: bool = False
    per_level: bool = False

    def __call__(self, maps: Sequence[Tensor], targets: Targets) -> Terms:
        """`maps` holds the lead head's levels, then the auxiliary head's if the network has one."""
        lead, auxiliary = maps[: len(self.strides)], maps[len(self.strides) :]
        grid = Grid(lead, self.anchors, self.strides)
        flat = grid.flatten(lead)

        def assign(reach: float) -> Slots:
            pool = candidates(grid, targets, reach)
            return simota(grid, flat, targets, pool, 20 if auxiliary else 10) if self.use_simota else pool

        terms = self._terms(grid, flat, targets, assign(FINE_REACH))
        if auxiliary:
            coarse = self._terms(grid, grid.flatten(auxiliary), targets, assign(COARSE_REACH))
            terms = terms + AUXILIARY_WEIGHT * coarse
        return Terms(*(terms * terms.new_tensor(self.gains)))

    def _terms(self, grid: Grid, flat: Tensor, targets: Targets, positives: Slots) -> Tensor:
        logits, predicted = grid.read(flat, positives)
        wanted = targets.boxes[positives.target]
        if self.paper_form:
            box, quality = _paper_box_loss(grid, logits, wanted, positives), logits.new_ones(len(logits))
        else:
            overlap = boxes.complete_iou(predicted, wanted)
            box, quality = 1 - overlap, overlap.detach().clamp(0)

        objectness_logits = flat[..., 4].float()
        present = logits.new_zeros(objectness_logits.numel())
        index = grid.index(positives)
        if self.per_level:  # upstream keeps the last of a slot's labels, not the best
            order = torch.arange(len(index), device=index.device)
            last = index.new_zeros(len(present)).scatter_reduce_(0, index, order, "amax")
            quality = quality[last[index]]
        present.scatter_reduce_(0, index, quality, "amax")
        objectness = cross_entropy(objectness_logits, present.view_as(objectness_logits), reduction="none")

        class_logits = logits[:, BOX_FIELDS:]
        class_count = class_logits.shape[1]
        labelled = one_hot(targets.class_ids[positives.target], class_count).float()
        # With one class the score is the objectness alone.
        classes = cross_entropy(class_logits, labelled, reduction="none").sum(1) * (class_count > 1)

        if not self.per_level:
            return torch.stack([box.sum(), objectness.sum(), classes.sum()]) / max(len(logits), len(flat))
        share = 1 / torch.bincount(positives.level)[positives.level]
        balance = (4.0, 1.0, 0.4) if len(self.strides) == 3 else (4.0, 1.0, 0.25, 0.06, 0.02)
        levels = zip(objectness.split(grid.level_slots, 1), balance, strict=False)
        balanced = torch.stack([level.mean() * weight for level, weight in levels]).sum()
        return torch.stack([box @ share, balanced, classes @ share / class_count])


def _paper_box_loss(grid: Grid, logits: Tensor, wanted: Tensor, positives: Slots) -> Tensor:
    """(2 - w h) x [cross-entropy on x and y + squared error on w and h], in the terms of YOLOv7's decode."""
    cells = torch.stack([positives.column, positives.row], 1)
    offsets = (wanted[:, :2] / grid.strides[positives.level, None] - cells + 0.5) / 2
    position = cross_entropy(logits[:, :2], offsets.clamp(0, 1), reduction="none").sum(1)
    stretch = (wanted[:, 2:] / grid.anchors[positives.level, positives.anchor]).sqrt().clamp(max=2)
    size = (2 * logits[:, 2:4].sigmoid() - stretch).square().sum(1)
    image_wh = grid.sizes_wh[0] * grid.strides[0]
    return (2 - (wanted[:, 2:] / image_wh).prod(1)) * (position + size)
