"""Choosing the pictures for the ranges, and other pictures to measure the loss on.

Each is decoded once, scaled to the network and kept on disk, so memory does not depend on their number.
"""

import itertools
import logging
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from calibration.progress import progress
from calibration.sources import Sources, evenly, read_stills, read_videos
from edge.errors import UserError
from edge.letterbox import Geometry, Size, fit, letterbox, network_shape, resize
from evaluation.datasets import Sample

log = logging.getLogger("yolov7sd")

MOST_CANDIDATES = 800  # of a larger folder or a longer video, this many are looked at, evenly spaced
MOST_LABELLED = 1000
FEWEST_PICTURES = 4  # for the ranges, and as many again for the loss
_STEADY_COUNT = 50  # on fewer pictures, one object can move the loss by more than its limit
_RUNS = 10
_THUMBNAIL_WH = (16, 16)


class Stored(NamedTuple):
    path: Path  # uint8 BGR, already at the size that the letterbox would give it
    thumbnail: bytes
    sample: Sample | None


@dataclass(frozen=True)
class PictureSet:
    """Iterating gives network inputs, float32 [1, 3, H, W], and can be repeated."""

    stored: Sequence[Stored]
    network_wh: tuple[int, int]

    def __len__(self) -> int:
        return len(self.stored)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (tensor for tensor, _ in self.letterboxed())

    def letterboxed(self) -> Iterator[tuple[np.ndarray, Geometry]]:
        return (letterbox(np.load(picture.path), self.network_wh) for picture in self.stored)

    def take(self, indices: Iterable[int]) -> "PictureSet":
        return replace(self, stored=[self.stored[index] for index in indices])

    @property
    def samples(self) -> list[Sample]:
        return [picture.sample for picture in self.stored if picture.sample is not None]


@contextmanager
def chosen_pictures(
    sources: Sources, size: Size, max_stride: int, count: int
) -> Iterator[tuple[PictureSet, PictureSet]]:
    """Up to `count` varied pictures for the ranges, and held-out ones: the dataset's val, if there is one."""
    with tempfile.TemporaryDirectory(prefix="yolov7sd-") as folder:
        store = _Store(Path(folder), size, max_stride)
        most = max(MOST_CANDIDATES, 2 * count)
        candidates = (
            store.frames(sources.videos, most) if sources.videos else store.stills(sources.stills, most)
        )
        if sources.dataset is None:
            candidates, held_out = _alternate_runs(candidates)
        else:
            held_out = store.samples(evenly(sources.dataset.val, MOST_LABELLED))
            others = _without(candidates, held_out)
            # If the pictures given are the val pictures themselves, the two jobs share them out.
            candidates = others if len(others) >= FEWEST_PICTURES else _alternate_runs(candidates)[0]
        for_ranges = candidates.take(most_varied([picture.thumbnail for picture in candidates.stored], count))
        held_out = _without(held_out, for_ranges)
        if min(len(for_ranges), len(held_out)) < FEWEST_PICTURES:
            raise UserError(
                f"too few different pictures: {len(for_ranges)} for the ranges and {len(held_out)} for the "
                f"loss, where each needs {FEWEST_PICTURES}. Give 200 or more from the camera's own scenes"
            )
        if len(held_out) < _STEADY_COUNT:
            log.warning("only %d pictures are left to measure the loss on, so it is rough", len(held_out))
        yield for_ranges, held_out


def most_varied(thumbnails: Sequence[bytes], count: int) -> list[int]:
    """Indices, each of the picture least like all before it. Repeats are never chosen."""
    points = np.array([np.frombuffer(thumbnail, np.uint8) for thumbnail in thumbnails], np.float32)
    distances = np.full(len(points), np.inf)
    chosen: list[int] = []
    while len(chosen) < count and distances.any():
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, np.abs(points - points[chosen[-1]]).sum(axis=1))
    return chosen


def _alternate_runs(pictures: PictureSet) -> tuple[PictureSet, PictureSet]:
    """Two halves. Neighbours in a video or a folder are often nearly equal, so they stay together."""
    halves = np.arange(len(pictures)) * min(_RUNS, len(pictures)) // max(len(pictures), 1) % 2
    return pictures.take(np.flatnonzero(halves == 0)), pictures.take(np.flatnonzero(halves == 1))


def _without(pictures: PictureSet, others: PictureSet) -> PictureSet:
    """By content, which also finds copies under other names."""
    taken = {picture.thumbnail for picture in others.stored}
    return replace(
        pictures, stored=[picture for picture in pictures.stored if picture.thumbnail not in taken]
    )


class _Store:
    def __init__(self, folder: Path, size: Size, max_stride: int) -> None:
        self._paths = (folder / f"{number}.npy" for number in itertools.count())
        self._size, self._max_stride = size, max_stride
        self._stills_wh = network_shape(size, max_stride)

    def stills(self, paths: Sequence[Path], most: int) -> PictureSet:
        pictures = read_stills(progress(evenly(paths, most), "reading pictures"))
        return PictureSet([self._add(bgr, self._stills_wh) for bgr in pictures], self._stills_wh)

    def samples(self, samples: Sequence[Sample]) -> PictureSet:
        stored = [self._add(each.read(), self._stills_wh, each) for each in progress(samples, "reading val")]
        return PictureSet(stored, self._stills_wh)

    def frames(self, paths: Sequence[Path], most: int) -> PictureSet:
        """A video's stated length cannot be trusted, so the spacing doubles whenever there are too many."""
        stored: list[Stored] = []
        network_wh, spacing = self._stills_wh, 1
        for number, bgr in enumerate(progress(read_videos(paths), "reading frames")):
            if number == 0:  # as in the camera loop, the first frame shapes the network
                network_wh = network_shape(self._size, self._max_stride, (bgr.shape[1], bgr.shape[0]))
            if number % spacing == 0:
                stored.append(self._add(bgr, network_wh))
            if len(stored) > most:
                for dropped in stored[1::2]:
                    dropped.path.unlink()
                stored, spacing = stored[::2], spacing * 2
        return PictureSet(stored, network_wh)

    def _add(self, bgr: np.ndarray, network_wh: tuple[int, int], sample: Sample | None = None) -> Stored:
        path = next(self._paths)
        scaled = resize(bgr, fit((bgr.shape[1], bgr.shape[0]), network_wh))
        np.save(path, scaled)
        return Stored(path, cv2.resize(scaled, _THUMBNAIL_WH, interpolation=cv2.INTER_AREA).tobytes(), sample)
