"""What a finished run leaves to look at."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from edge.decode import Detections
from edge.drawing import draw_detections
from edge.images import write_image
from edge.letterbox import fit
from edge.model_info import PAD_VALUE
from evaluation.datasets import Sample
from evaluation.datasets.samples import ORDINARY
from evaluation.scoring import Scores
from training import boxes, charts

MATCH_IOU = 0.5
EXAMPLES = 12
PAIRS_ACROSS = 2
TILE_WH = (400, 300)


def write_report(
    folder: Path, scores: Scores, found: Sequence[Detections], samples: Sequence[Sample], names: Sequence[str]
) -> None:
    """`found` has one result for each sample, with corners as fractions."""
    confidence, _ = scores.best_f1()
    confident = [Detections(*(field[result.scores >= confidence] for field in result)) for result in found]
    curves = {name: score.precision for name, score in scores.classes.items()}
    charts.plot_precision_recall(folder / "precision_recall.png", curves, scores.precision)
    charts.plot_confusion(
        folder / "confusion.png", confusion(confident, samples, len(names)), names, confidence
    )
    write_image(folder / "predictions.jpg", labels_beside_predictions(confident, samples, names))


def confusion(found: Sequence[Detections], samples: Sequence[Sample], class_count: int) -> np.ndarray:
    """Counts [predicted, labelled], background last. Each box in turn takes its closest label."""
    counts = np.zeros((class_count + 1, class_count + 1), int)
    for result, sample in zip(found, samples, strict=True):
        predicted, labelled = (boxes.from_corners(torch.from_numpy(side.boxes)) for side in (result, sample))
        overlaps = boxes.iou(predicted[:, None], labelled).numpy()
        free = np.ones(len(sample.boxes), bool)
        for class_id, overlap in zip(result.class_ids, overlaps, strict=True):
            if (overlap * free).max(initial=0) < MATCH_IOU:
                counts[class_id, -1] += 1
                continue
            label = (overlap * free).argmax()
            free[label] = False
            counts[class_id, sample.class_ids[label]] += sample.kinds[label] == ORDINARY
        np.add.at(counts[-1], sample.class_ids[free & (sample.kinds == ORDINARY)], 1)
    return counts


def labels_beside_predictions(
    found: Sequence[Detections], samples: Sequence[Sample], names: Sequence[str]
) -> np.ndarray:
    """A uint8 BGR sheet of pictures from across the split, each twice."""
    tiles = []
    for index in np.unique(np.linspace(0, len(samples) - 1, EXAMPLES).astype(int)):
        sample, bgr = samples[index], samples[index].read()
        geometry = fit((bgr.shape[1], bgr.shape[0]), TILE_WH)
        labels = Detections(sample.boxes, np.ones(len(sample.boxes), np.float32), sample.class_ids)
        for title, shown in (("labels", labels), ("predictions", found[index])):
            picture = cv2.resize(bgr, geometry.resized_wh, interpolation=cv2.INTER_AREA)
            draw_detections(
                picture, shown._replace(boxes=shown.boxes * np.tile(geometry.resized_wh, 2)), names
            )
            tile = np.full((TILE_WH[1] + 24, TILE_WH[0] + 4, 3), PAD_VALUE, np.uint8)
            tile[24:][geometry.window] = picture
            cv2.putText(tile, title, (4, 17), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255, 255, 255), 1, cv2.LINE_AA)
            tiles.append(tile)
    across = 2 * PAIRS_ACROSS
    tiles += [np.full_like(tiles[0], PAD_VALUE)] * (-len(tiles) % across)
    return np.vstack([np.hstack(tiles[start : start + across]) for start in range(0, len(tiles), across)])
