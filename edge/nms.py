"""Class-aware greedy non-maximum suppression. This is the reference for nms.cu."""

import numpy as np

# Candidates are taken this many at a time, so work stops soon after `max_det` boxes are kept.
_TILE = 128


def suppress(boxes: np.ndarray, class_ids: np.ndarray, iou: float, max_det: int) -> np.ndarray:
    """Indices, ascending, of the first `max_det` boxes that no kept box of their class overlaps.

    `boxes` are float32 [n, 4] corners, best first. Overlapping means IoU strictly above `iou`.
    """
    table = np.empty((6, len(boxes)), np.float32)  # x1, y1, x2, y2, area, class
    table[:4] = boxes.T
    table[4] = (table[2] - table[0]) * (table[3] - table[1])
    table[5] = class_ids
    threshold = np.float32(iou)
    kept = np.empty(0, np.intp)
    for start in range(0, len(boxes), _TILE):
        tile = np.arange(start, min(start + _TILE, len(boxes)))
        if len(kept):
            overlaps = _overlaps(table.take(kept, axis=1), table.take(tile, axis=1), threshold)
            tile = tile[~overlaps.any(axis=0)]
        rivals = table.take(tile, axis=1)
        kept = np.concatenate([kept, tile[_greedy(_overlaps(rivals, rivals, threshold))]])
        if len(kept) >= max_det:
            break
    return kept[:max_det]


def _overlaps(rows: np.ndarray, columns: np.ndarray, threshold: np.float32) -> np.ndarray:
    """bool [m, n] from tables [6, m] and [6, n]. The kernel does the same float32 steps in this order."""
    a, b = rows[:, :, None], columns[:, None, :]
    sides = np.minimum(a[2:4], b[2:4])
    sides -= np.maximum(a[:2], b[:2])
    np.maximum(sides, np.float32(0), out=sides)
    shared = sides[0] * sides[1]
    return (shared > threshold * (a[4] + b[4] - shared)) & (a[5] == b[5])


def _greedy(overlaps: np.ndarray) -> np.ndarray:
    """bool [n]: who survives when each survivor, in order, removes the later boxes that it overlaps."""
    survives = np.zeros(len(overlaps), np.bool_)
    rows = np.packbits(overlaps, axis=1, bitorder="little")
    undecided = (1 << len(overlaps)) - 1
    while undecided:
        best = undecided & -undecided
        index = best.bit_length() - 1
        survives[index] = True
        undecided &= ~(best | int.from_bytes(rows[index].tobytes(), "little"))
    return survives
