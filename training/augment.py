"""Training scenes. Expansion, cropping, Mosaic and CutMix are all one step: pasting a zoomed picture."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from edge.model_info import PAD_VALUE
from evaluation.datasets.samples import CROWD
from training.pictures import Pictures
from training.settings import Augmentation

GUIDE_STRIDE = 16  # of the teacher's features in a scene
MIN_VISIBLE = 0.3  # a box with less of its area showing is dropped
MIN_SIDE = 3  # pixels
_BGR_TO_YIQ = np.array([[0.114, 0.587, 0.299], [-0.322, -0.274, 0.596], [0.312, -0.523, 0.211]])
_YIQ_TO_BGR = np.linalg.inv(_BGR_TO_YIQ)

Region = tuple[int, int, int, int]  # left, top, right, bottom, in pixels


class Scene(NamedTuple):
    pixels: np.ndarray  # uint8 BGR [size, size, 3]
    boxes: np.ndarray  # float32 [n, 4] corners in pixels
    class_ids: np.ndarray  # int64 [n]
    guide: np.ndarray  # float32 [size / 16, size / 16, features] from the teacher; zero over padding


class SceneMaker:
    """`guides`, if given, holds a teacher's [rows, columns, features] for each picture."""

    def __init__(self, pictures: Pictures, guides: Sequence[np.ndarray] = ()) -> None:
        self.pictures = pictures
        self.guides = guides

    def make(self, index: int, size: int, amounts: Augmentation, rng: np.random.Generator) -> Scene:
        cells, features = size // GUIDE_STRIDE, self.guides[0].shape[2] if self.guides else 0
        scene = Scene(
            np.empty((size, size, 3), np.uint8),
            np.zeros((0, 4), np.float32),
            np.zeros(0, np.int64),
            np.zeros((cells, cells, features), np.float32),
        )
        regions, zoom = [(0, 0, size, size)], amounts.zoom
        if rng.random() < amounts.mosaic:
            x, y = rng.integers(size * 3 // 10, size * 7 // 10, 2).tolist()
            regions = [(0, 0, x, y), (x, 0, size, y), (0, y, x, size), (x, y, size, size)]
            regions, zoom = [regions[corner] for corner in rng.permutation(4)], amounts.mosaic_zoom
        for region in regions:
            scene = self._paste(scene, region, index, zoom, amounts, rng)
            index = int(rng.integers(len(self.pictures)))
        if rng.random() < amounts.cutmix:
            width, height = rng.integers(size // 4, size // 2, 2).tolist()
            x, y = int(rng.integers(size - width + 1)), int(rng.integers(size - height + 1))
            scene = self._paste(
                scene, (x, y, x + width, y + height), index, amounts.mosaic_zoom, amounts, rng
            )
        if rng.random() < amounts.noise:
            levels = int(rng.integers(2, amounts.noise_levels + 1))
            noise = rng.integers(0, 2 * levels + 1, scene.pixels.shape, np.uint8)
            cv2.addWeighted(scene.pixels, 1, noise, 1, -levels, dst=scene.pixels)
        return scene

    def _paste(
        self,
        scene: Scene,
        region: Region,
        index: int,
        zoom: tuple[float, float],
        amounts: Augmentation,
        rng: np.random.Generator,
    ) -> Scene:
        """Fill `region` from picture `index`. Its boxes join the scene, and those that it hides leave."""
        picture, sample = self.pictures[index], self.pictures.samples[index]
        wanted = sample.kinds != CROWD
        fractions, class_ids = sample.boxes[wanted], sample.class_ids[wanted]
        source_wh = np.array(picture.shape[1::-1], float)
        stretch = math.exp(rng.uniform(-amounts.stretch, amounts.stretch) / 2)
        extent = source_wh * len(scene.pixels) / source_wh.max() * math.exp(rng.uniform(*np.log(zoom)))
        extent *= (stretch, 1 / stretch)
        flipped = rng.random() < amounts.flip
        if flipped:
            fractions = fractions[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1, 0, 1, 0)
        left, top, right, bottom = region
        region_wh = np.array([right - left, bottom - top])
        offset = _offset(extent, region_wh, fractions * np.tile(extent, 2), rng)

        # From here, position in the region = fraction of the unflipped picture * extent + start.
        signed = extent * (-1 if flipped else 1, 1)
        start = offset + extent * (flipped, 0)
        scale = signed / source_wh
        shift = start + scale / 2 - 0.5  # OpenCV maps pixel centres, and boxes are drawn on pixel edges
        warp = np.array([[scale[0], 0, shift[0]], [0, scale[1], shift[1]]])
        recoloured = cv2.transform(picture, _colour_matrix(amounts, rng))
        scene.pixels[top:bottom, left:right] = cv2.warpAffine(
            recoloured, warp, region_wh.tolist(), borderValue=(PAD_VALUE,) * 3
        )
        if self.guides:
            _paste_guide(scene.guide, region, self.guides[index], signed, start + region[:2])

        boxes = fractions * np.tile(extent, 2) + np.tile(offset + region[:2], 2)
        clipped = _clip(boxes, region)
        shown = _area(clipped) >= MIN_VISIBLE * _area(boxes)
        shown &= (clipped[:, 2:] - clipped[:, :2] >= MIN_SIDE).all(1)
        uncovered = _area(_clip(scene.boxes, region)) <= (1 - MIN_VISIBLE) * _area(scene.boxes)
        return scene._replace(
            boxes=np.concatenate([scene.boxes[uncovered], clipped[shown]], dtype=np.float32),
            class_ids=np.concatenate([scene.class_ids[uncovered], class_ids[shown]]),
        )


def _offset(
    extent: np.ndarray, region_wh: np.ndarray, boxes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Where the picture's corner goes: anywhere that wastes no room, favouring a view of one object."""
    slack = region_wh - extent
    if not len(boxes):
        return slack * rng.random(2)
    box = boxes[rng.integers(len(boxes))]
    centred = region_wh * rng.uniform(0.2, 0.8, 2) - (box[:2] + box[2:]) / 2
    return np.where(slack < 0, np.clip(centred, slack, 0), slack * rng.random(2))


def _colour_matrix(amounts: Augmentation, rng: np.random.Generator) -> np.ndarray:
    """Brightness, contrast, saturation and hue as one [3, 4] affine map of BGR."""
    spreads = np.array([amounts.brightness, amounts.contrast, amounts.saturation])
    brightness, contrast, saturation = 1 + rng.uniform(-spreads, spreads)
    angle = math.radians(rng.uniform(-amounts.hue_degrees, amounts.hue_degrees))
    cos, sin = saturation * math.cos(angle), saturation * math.sin(angle)
    chroma = _YIQ_TO_BGR @ np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ _BGR_TO_YIQ
    return brightness * np.hstack([contrast * chroma, np.full((3, 1), (1 - contrast) * PAD_VALUE)])


def _paste_guide(
    guide: np.ndarray, region: Region, features: np.ndarray, extent: np.ndarray, start: np.ndarray
) -> None:
    """Give each cell whose centre is in `region` the teacher's feature for the spot that it shows."""
    centres = (np.arange(len(guide)) + 0.5) * GUIDE_STRIDE
    cells, sources, inside = [], [], []
    for axis in (1, 0):
        cells.append(np.flatnonzero((region[axis] <= centres) & (centres < region[axis + 2])))
        fractions = (centres[cells[-1]] - start[axis]) / extent[axis]
        count = features.shape[1 - axis]
        sources.append((fractions * count).astype(int).clip(0, count - 1))
        inside.append((fractions >= 0) & (fractions < 1))
    guide[np.ix_(*cells)] = features[np.ix_(*sources)] * np.outer(*inside)[..., None]


def _clip(boxes: np.ndarray, region: Region) -> np.ndarray:
    return np.clip(boxes, region[:2] * 2, region[2:] * 2)


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
