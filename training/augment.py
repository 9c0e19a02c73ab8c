"""Training scenes. Expansion, cropping, Mosaic and CutMix are all one step: pasting a zoomed picture."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from edge.model_info import PAD_VALUE
from evaluation.datasets.samples import CROWD
from training.cutouts import Cutout, Cutouts
from training.photometry import degrade, recoloured, sharpen
from training.pictures import Pictures
from training.settings import Augmentation

GUIDE_STRIDE = 16  # of the teacher's features in a scene
MIN_VISIBLE = 0.3  # a box with less of its area showing is dropped
MIN_SIDE = 3  # pixels
CUTOUT_SHARES = (0.3, 1.0)  # of the room for one, which is the scene's height and most of its width
CUTOUT_ROOM = (0.7, 1.0)
MAX_CUTOUT_ZOOM = 2.5
CUTOUT_PLACES = 6  # tried, to find the one that hides least
MAX_HIDDEN = 0.6  # of any other box, by a cutout's

Region = tuple[int, int, int, int]  # left, top, right, bottom, in pixels


class Scene(NamedTuple):
    pixels: np.ndarray  # uint8 BGR [height, width, 3]
    boxes: np.ndarray  # float32 [n, 4] corners in pixels
    class_ids: np.ndarray  # int64 [n]
    guide: np.ndarray  # float32 [height / 16, width / 16, features] from the teacher; zero over padding


class SceneMaker:
    """`guides`, if given, holds a teacher's [rows, columns, features] for each picture."""

    def __init__(
        self, pictures: Pictures, guides: Sequence[np.ndarray] = (), cutouts: Cutouts | None = None
    ) -> None:
        self.pictures = pictures
        self.guides = guides
        self.cutouts = cutouts

    def make(
        self, index: int, size_wh: tuple[int, int], amounts: Augmentation, rng: np.random.Generator
    ) -> Scene:
        """A zoom of 1 makes a picture's longer side as long as the scene is wide."""
        width, height = size_wh
        features = self.guides[0].shape[2] if self.guides else 0
        scene = Scene(
            np.empty((height, width, 3), np.uint8),
            np.zeros((0, 4), np.float32),
            np.zeros(0, np.int64),
            np.zeros((height // GUIDE_STRIDE, width // GUIDE_STRIDE, features), np.float32),
        )
        regions, zoom = [(0, 0, width, height)], amounts.zoom
        if rng.random() < amounts.mosaic:
            regions, zoom = _regions(size_wh, rng), amounts.mosaic_zoom
        for region in regions:
            scene = self._paste(scene, region, index, zoom, amounts, rng)
            index = int(rng.integers(len(self.pictures)))
        if rng.random() < amounts.cutmix:
            across, down = rng.integers(height // 4, height // 2, 2).tolist()
            x, y = int(rng.integers(width - across + 1)), int(rng.integers(height - down + 1))
            scene = self._paste(scene, (x, y, x + across, y + down), index, amounts.mosaic_zoom, amounts, rng)
        if self.cutouts:
            count = rng.poisson(amounts.cutouts)
            if rng.random() < amounts.backdrop:
                scene, count = _backdrop(scene, rng), count + 2
            for _ in range(count):
                scene = self._paste_cutout(scene, self.cutouts.draw(rng), amounts, rng)
        degrade(scene.pixels, amounts, rng)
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
        extent = source_wh * scene.pixels.shape[1] / source_wh.max() * math.exp(rng.uniform(*np.log(zoom)))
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
        scene.pixels[top:bottom, left:right] = cv2.warpAffine(
            recoloured(picture, amounts, rng), warp, region_wh.tolist(), borderValue=(PAD_VALUE,) * 3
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

    def _paste_cutout(
        self, scene: Scene, cutout: Cutout, amounts: Augmentation, rng: np.random.Generator
    ) -> Scene:
        """Lay an object over the scene, if there is room for it."""
        picture, source_wh = self.pictures[cutout.picture], np.array(cutout.mask.shape[::-1])
        stretched = source_wh * (math.exp(rng.uniform(-amounts.stretch, amounts.stretch)), 1)
        room = np.multiply(scene.pixels.shape[1::-1], CUTOUT_ROOM)
        zoom = min((room / stretched).min() * rng.uniform(*CUTOUT_SHARES), MAX_CUTOUT_ZOOM)
        extent = np.maximum(stretched * zoom, MIN_SIDE).astype(int)
        region = _free_region(scene, extent, rng)
        if region is None:
            return scene
        x1, y1, x2, y2 = cutout.box
        pixels = cv2.resize(recoloured(picture[y1:y2, x1:x2], amounts, rng), extent.tolist())
        # Enlarging blurs, and the network would learn to find objects by their blur.
        sharpen(pixels, rng.uniform(0, 1.8) * zoom)
        mask = cv2.resize(cutout.mask, extent.tolist()) / np.float32(255)
        opacity = cv2.GaussianBlur(mask, (0, 0), rng.uniform(0.4, 1.2))
        left, top, right, bottom = region
        scale, corner = extent / source_wh, (left, top)
        if rng.random() < amounts.flip:
            pixels, opacity = cv2.flip(pixels, 1), cv2.flip(opacity, 1)
            scale, corner = scale * (-1, 1), (right, top)
        window = np.s_[top:bottom, left:right]
        scene.pixels[window] = cv2.blendLinear(pixels, scene.pixels[window], opacity, 1 - opacity)

        guide, cover = scene.guide.copy(), np.zeros(scene.pixels.shape[:2], np.float32)
        features = self.guides[cutout.picture]
        _paste_guide(guide, region, features, scale * picture.shape[1::-1], corner - scale * (x1, y1))
        cover[window] = opacity
        covered = cv2.resize(cover, guide.shape[1::-1], interpolation=cv2.INTER_AREA) > 0.35
        scene.guide[covered] = guide[covered]
        return scene._replace(
            boxes=np.concatenate([scene.boxes, [region]], dtype=np.float32),
            class_ids=np.append(scene.class_ids, cutout.class_id),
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


def _regions(size_wh: tuple[int, int], rng: np.random.Generator) -> list[Region]:
    """A Mosaic's, in random order. Half of the wide scenes take two pictures, so that tall things fit."""
    width, height = size_wh
    x, y = (int(rng.integers(side * 3 // 10, side * 7 // 10)) for side in size_wh)
    rows = [(0, height)] if height < width and rng.random() < 0.5 else [(0, y), (y, height)]
    regions = [(left, top, right, bottom) for top, bottom in rows for left, right in ((0, x), (x, width))]
    return [regions[place] for place in rng.permutation(len(regions))]


def _backdrop(scene: Scene, rng: np.random.Generator) -> Scene:
    """Six of the scene's colours, as flat panels or as a gradient, and no objects."""
    colours = cv2.resize(scene.pixels, (3, 2), interpolation=cv2.INTER_NEAREST)
    blend = cv2.INTER_LINEAR if rng.random() < 0.5 else cv2.INTER_NEAREST
    pixels = cv2.resize(colours, scene.pixels.shape[1::-1], interpolation=blend)
    return Scene(pixels, scene.boxes[:0], scene.class_ids[:0], np.zeros_like(scene.guide))


def _free_region(scene: Scene, extent: np.ndarray, rng: np.random.Generator) -> Region | None:
    """A place of this width and height that leaves the scene's objects mostly in view."""
    corners = rng.integers(scene.pixels.shape[1::-1] - extent + 1, size=(CUTOUT_PLACES, 2))
    regions: list[Region] = [tuple(place) for place in np.hstack([corners, corners + extent]).tolist()]
    hidden = [(_area(_clip(scene.boxes, place)) / _area(scene.boxes)).max(initial=0) for place in regions]
    return regions[np.argmin(hidden)] if min(hidden) <= MAX_HIDDEN else None


def _paste_guide(
    guide: np.ndarray, region: Region, features: np.ndarray, extent: np.ndarray, start: np.ndarray
) -> None:
    """Give each cell whose centre is in `region` the teacher's feature for the spot that it shows."""
    centres = (np.arange(max(guide.shape[:2])) + 0.5) * GUIDE_STRIDE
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
