"""Labelled objects cut from their pictures, so that a network cannot learn to know them by their backgrounds.

Boxes are all the labels needed. A linear map from the teacher's features says roughly where each class is,
and GrabCut moves that outline to the picture's edges.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np
import psutil
from tqdm import tqdm

from evaluation.datasets.samples import ORDINARY
from training.pictures import Pictures

MAX_CUTOUTS = 5000  # each takes about 20 ms of a core
MIN_SIDES = (0.045, 0.16)  # shorter and longer, as shares of the picture's longer side
MAX_OVERLAP = 0.4  # of a box's area, with other boxes
BORDER = 3  # pixels; an object this near the picture's edge is probably cut by it
MARGIN = 12  # pixels of background around a box, for GrabCut to learn from
GRABCUT_SIDE = 140  # pixels
MIN_SPAN, MIN_FILL = 0.75, 0.27  # a mask must reach across, and cover, these shares of its box
_CERTAINTY_STEPS = (0.1, 0.55, 0.95)
_CERTAINTIES = np.array([cv2.GC_BGD, cv2.GC_PR_BGD, cv2.GC_PR_FGD, cv2.GC_FGD], np.uint8)


class Cutout(NamedTuple):
    picture: int
    class_id: int
    box: np.ndarray  # int [4] corners, in the picture's pixels
    mask: np.ndarray  # uint8 [box height, box width], 255 on the object


class Cutouts:
    """`guides` holds a teacher's [rows, columns, features] for each picture."""

    def __init__(self, pictures: Pictures, guides: Sequence[np.ndarray]) -> None:
        labels = np.bincount(np.concatenate([sample.class_ids for sample in pictures.samples]))
        directions = _class_directions(pictures, guides, len(labels))

        def cut(place: tuple[int, int]) -> Cutout | None:
            index, label = place
            sample = pictures.samples[index]
            class_id = int(sample.class_ids[label])
            box = (sample.boxes[label] * np.tile(pictures.sizes_wh[index], 2)).round().astype(int)
            mask = _mask(pictures[index], guides[index] @ directions[:, class_id], box)
            return None if mask is None else Cutout(index, class_id, box, mask)

        places = [(index, label) for index in range(len(pictures)) for label in _in_clear(pictures, index)]
        places = places[:: len(places) // MAX_CUTOUTS + 1]
        with ThreadPoolExecutor(psutil.cpu_count()) as pool:
            results = tqdm(pool.map(cut, places), "cutting out", len(places), leave=False, disable=None)
            self.all = [cutout for cutout in results if cutout is not None]
        if self.all:
            class_ids = np.array([cutout.class_id for cutout in self.all])
            chances = labels[class_ids] / np.bincount(class_ids)[class_ids]
            # Otherwise the only good cutout of a common class would be in every batch.
            chances = np.minimum(chances, np.percentile(chances, 90))
            self._chances = chances / chances.sum()

    def __len__(self) -> int:
        return len(self.all)

    def draw(self, rng: np.random.Generator) -> Cutout:
        """Classes come about as often as they do in the labels."""
        return self.all[rng.choice(len(self.all), p=self._chances)]


def _in_clear(pictures: Pictures, index: int) -> list[int]:
    """The picture's labels that are large enough, whole, and mostly clear of the others."""
    sample, size_wh = pictures.samples[index], pictures.sizes_wh[index]
    boxes = sample.boxes * np.tile(size_wh, 2)
    starts, ends = boxes[:, :2], boxes[:, 2:]
    sides = ends - starts
    shared = (np.minimum(ends[:, None], ends) - np.maximum(starts[:, None], starts)).clip(0).prod(2)
    clear = (sample.kinds == ORDINARY) & (shared.sum(1) <= (1 + MAX_OVERLAP) * sides.prod(1))
    clear &= (np.sort(sides) >= np.array(MIN_SIDES) * size_wh.max()).all(1)
    clear &= (starts >= BORDER).all(1) & (ends <= size_wh - BORDER).all(1)
    return np.flatnonzero(clear).tolist()


def _class_directions(pictures: Pictures, guides: Sequence[np.ndarray], classes: int) -> np.ndarray:
    """float32 [features, classes]: ridge regression from a cell's features to the boxes that it lies in."""
    terms = guides[0].shape[2] + 1
    gram, moments = np.eye(terms), np.zeros((terms, classes))
    for sample, guide in zip(pictures.samples, guides, strict=True):
        boxed = np.zeros((*guide.shape[:2], classes), np.float32)
        for box, class_id in zip(sample.boxes, sample.class_ids, strict=True):
            boxed[_cells_in(box, guide.shape), class_id] = 1
        cells = np.pad(guide.reshape(-1, terms - 1).astype(np.float32), ((0, 0), (0, 1)), constant_values=1)
        gram += cells.T @ cells
        moments += cells.T @ boxed.reshape(-1, classes)
    return np.linalg.solve(gram, moments)[:-1].astype(np.float32)


def _cells_in(fractions: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """bool [rows, columns]: whose centres lie within these corners."""
    left, top, right, bottom = fractions
    y, x = ((np.arange(count) + 0.5) / count for count in shape[:2])
    return np.outer((top < y) & (y < bottom), (left < x) & (x < right))


def _mask(picture: np.ndarray, likeness: np.ndarray, box: np.ndarray) -> np.ndarray | None:
    """`likeness` is [rows, columns] over the picture. None where the object cannot be told from the rest."""
    size_wh = picture.shape[1::-1]
    boxed = _cells_in(box / np.tile(size_wh, 2), likeness.shape)
    if boxed.sum() < 4 or boxed.all():
        return None
    on_object, elsewhere = np.percentile(likeness[boxed], 85), np.median(likeness[~boxed])
    if on_object <= elsewhere:
        return None
    rough = cv2.resize(
        (likeness - elsewhere) / (on_object - elsewhere), size_wh, interpolation=cv2.INTER_CUBIC
    )

    left, top, right, bottom = box
    within = np.s_[top:bottom, left:right]
    around = np.s_[max(top - MARGIN, 0) : bottom + MARGIN, max(left - MARGIN, 0) : right + MARGIN]
    prior = np.zeros_like(rough)
    prior[within] = rough[within]
    shrink = min(1, GRABCUT_SIDE / max(prior[around].shape))
    pixels = cv2.resize(picture[around], None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
    marks = _CERTAINTIES[np.digitize(cv2.resize(prior[around], pixels.shape[1::-1]), _CERTAINTY_STEPS)]
    if len(np.unique(marks & 1)) < 2:  # the lowest bit says foreground
        return None
    cv2.setRNGSeed(0)  # GrabCut starts from random centres, and a resumed run needs the same masks
    cv2.grabCut(pixels, marks, (0, 0, 0, 0), np.zeros((1, 65)), np.zeros((1, 65)), 2, cv2.GC_INIT_WITH_MASK)

    whole = np.zeros(prior.shape, np.uint8)
    whole[around] = cv2.resize((marks & 1) * np.uint8(255), prior[around].shape[::-1])
    mask = whole[within].copy()
    _, _, width, height = cv2.boundingRect(mask)
    return mask if width * height >= MIN_SPAN * mask.size and mask.mean() >= MIN_FILL * 255 else None
