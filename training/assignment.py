"""Which prediction slots answer for which labels: cross-grid candidates, then SimOTA among them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from networks.network import BOX_FIELDS
from training import boxes
from training.batches import Targets

MAX_ANCHOR_RATIO = 4.0  # decode cannot stretch an anchor further
IOU_COST = 3.0
MAX_PAIRS = 2**22  # of labels and candidates at once, each of which takes about 60 bytes
FINE_REACH, COARSE_REACH = 0.5, 1.0  # in cells: the two nearest side neighbours, or all four


class Slots(NamedTuple):
    """Places in the prediction maps, each paired with a label. Every field is int64 [n]."""

    target: Tensor
    level: Tensor
    image: Tensor
    anchor: Tensor
    row: Tensor
    column: Tensor

    def select(self, which: Tensor) -> "Slots":
        return Slots(*(field[which] for field in self))


class Grid:
    """The layout of a batch's prediction maps, flattened to [batch, slots, 5 + classes]."""

    def __init__(self, maps: Sequence[Tensor], anchors: Tensor, strides: Sequence[int]) -> None:
        self.anchors = anchors
        self.strides = anchors.new_tensor(strides)
        self.level_slots = [level.shape[2] * level.shape[3] * anchors.shape[1] for level in maps]
        self.sizes_wh = torch.tensor([level.shape[:1:-1] for level in maps], device=anchors.device)
        self._starts = torch.tensor([0, *self.level_slots[:-1]], device=anchors.device).cumsum(0)

    def flatten(self, maps: Sequence[Tensor]) -> Tensor:
        """Slots run level, row, column, anchor, which is the order of channels-last memory."""
        levels = zip(maps, self.level_slots, strict=True)
        return torch.cat(
            [level.permute(0, 2, 3, 1).reshape(len(level), slots, -1) for level, slots in levels], 1
        )

    def index(self, slots: Slots) -> Tensor:
        """Positions among the slots of the whole batch."""
        cell = slots.row * self.sizes_wh[slots.level, 0] + slots.column
        in_image = self._starts[slots.level] + cell * self.anchors.shape[1] + slots.anchor
        return slots.image * sum(self.level_slots) + in_image

    def read(self, flat: Tensor, slots: Slots) -> tuple[Tensor, Tensor]:
        """The slots' logits [n, 5 + classes] and their boxes [n, 4] in pixels."""
        logits = flat.flatten(0, 1).index_select(0, self.index(slots)).float()
        cells = torch.stack([slots.column, slots.row], 1)
        anchors = self.anchors[slots.level, slots.anchor]
        return logits, boxes.decode(logits, cells, anchors, self.strides[slots.level])


def candidates(grid: Grid, targets: Targets, reach: float = FINE_REACH) -> Slots:
    """For each label, the anchors of about its shape, in its own cell and the neighbours within reach."""
    ratios = targets.boxes[None, None, :, 2:] / grid.anchors[:, :, None]
    fits = torch.maximum(ratios, 1 / ratios).amax(3) < MAX_ANCHOR_RATIO  # [level, anchor, target]
    centres = targets.boxes[None, :, :2] / grid.strides[:, None, None]  # [level, target, xy]
    mirrored = grid.sizes_wh[:, None] - centres
    sides = [(position % 1 < reach) & (position > 1) for position in (centres, mirrored)]
    nominated = torch.cat([torch.ones_like(sides[0][..., :1]), *sides], 2).transpose(1, 2)
    level, side, anchor, target = (nominated[:, :, None] & fits[:, None]).nonzero().T
    steps = centres.new_tensor([[0, 0], [-1, 0], [0, -1], [1, 0], [0, 1]]) * reach
    cells = torch.minimum((centres[level, target] + steps[side]).long().clamp(0), grid.sizes_wh[level] - 1)
    return Slots(target, level, targets.images[target], anchor, cells[:, 1], cells[:, 0])


@torch.no_grad()
def simota(grid: Grid, flat: Tensor, targets: Targets, pool: Slots, best_ious: int = 10) -> Slots:
    """Each label takes its cheapest candidates from its image's pool, as many as its best IoUs add up to.

    A candidate that several take goes to the label for which it is cheapest.
    """
    if not len(pool.target):
        return pool
    logits, predicted = grid.read(flat, pool)
    # Cross-entropy against a one-hot label: the cost of calling every class absent, with one term swapped.
    log_score = (functional.logsigmoid(logits[:, BOX_FIELDS:]) + functional.logsigmoid(logits[:, 4:5])) / 2
    absent = -torch.log1p(-log_score.exp().clamp(max=1 - boxes.EPSILON))
    class_costs = absent.sum(1, keepdim=True) - absent - log_score

    def choose(labels: Tensor, is_label: Tensor, entries: Tensor, is_entry: Tensor) -> tuple[Tensor, Tensor]:
        """From [image, label] and [image, entry] to the entries that are taken, and their labels."""
        real = is_label[:, :, None] & is_entry[:, None]
        overlap = boxes.iou(targets.boxes[labels][:, :, None], predicted[entries][:, None]) * real
        cost = class_costs[entries[:, None], targets.class_ids[labels][:, :, None]]
        cost = (cost - IOU_COST * (overlap + 1e-8).log()).masked_fill(~real, torch.inf)

        most = min(best_ious, entries.shape[1])
        quota = overlap.topk(most).values.sum(2, keepdim=True).long().clamp(1)
        cheapest = cost.topk(most, largest=False).indices
        within_quota = torch.arange(most, device=flat.device) < quota
        taken = torch.zeros_like(real).scatter(2, cheapest, within_quota) & real
        takers = taken.sum(1)
        owner = torch.where(takers > 1, cost.min(1).indices, taken.max(1).indices)
        return entries[takers > 0], labels.gather(1, owner)[takers > 0]

    rows = (*_by_image(targets.images, len(flat)), *_by_image(pool.image, len(flat)))
    # Every row is padded to the fullest image, so crowded scenes go a few images at a time.
    images_at_once = max(1, MAX_PAIRS // (rows[0].shape[1] * rows[2].shape[1]))
    parts = map(choose, *(table.split(images_at_once) for table in rows))
    chosen, owners = map(torch.cat, zip(*parts, strict=True))
    return pool.select(chosen)._replace(target=owners)


def _by_image(images: Tensor, batch_size: int) -> tuple[Tensor, Tensor]:
    """Indices into `images` as one padded row for each image, and which of them are real."""
    counts = torch.bincount(images, minlength=batch_size)
    real = torch.arange(int(counts.max()), device=images.device) < counts[:, None]
    return torch.zeros_like(real, dtype=torch.long).masked_scatter(real, images.argsort(stable=True)), real
