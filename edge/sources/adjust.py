"""Size, rate and flip, for sources that cannot deliver them themselves."""

from typing import Callable, Dict, Optional, Tuple

import cv2
import numpy as np

from edge.picture import NV12, Picture
from edge.sources.source import Settings

_FLIPS: Dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "horizontal": lambda plane: cv2.flip(plane, 1),
    "vertical": lambda plane: cv2.flip(plane, 0),
    "180": lambda plane: cv2.flip(plane, -1),
    "clockwise": lambda plane: cv2.rotate(plane, cv2.ROTATE_90_CLOCKWISE),
    "anticlockwise": lambda plane: cv2.rotate(plane, cv2.ROTATE_90_COUNTERCLOCKWISE),
}


def flipped(picture: Picture, flip: str) -> Picture:
    if flip == "none":
        return picture
    return Picture(picture.pixel_format, tuple(map(_FLIPS[flip], picture.planes)))


def adjusted(picture: Picture, settings: Settings, already_flipped: bool = False) -> Picture:
    if settings.width or settings.height:
        picture = _resized(picture, _wanted_size(picture.size_wh, settings))
    return picture if already_flipped else flipped(picture, settings.flip)


class RateLimit:
    """Picks frames at `fps` on average. A camera that runs at that rate already, with jitter, loses none."""

    def __init__(self, fps: Optional[float]) -> None:
        self._fps = fps
        self._credit = 1.0  # in frames
        self._previous: Optional[float] = None

    def admits(self, seconds: float) -> bool:
        if self._fps is None:
            return True
        if self._previous is not None:
            self._credit = min(2.0, self._credit + max(0.0, seconds - self._previous) * self._fps)
        self._previous = seconds
        admitted = self._credit > 0.98  # containers round times to the millisecond
        self._credit -= admitted
        return admitted

    def resulting_fps(self, nominal: Optional[float]) -> float:
        return min(filter(None, (nominal, self._fps)), default=30.0)


def _wanted_size(size_wh: Tuple[int, int], settings: Settings) -> Tuple[int, int]:
    """With one side given, the other keeps the picture's shape."""
    width, height = size_wh
    return (
        settings.width or max(1, round(width * (settings.height or height) / height)),
        settings.height or max(1, round(height * (settings.width or width) / width)),
    )


def _resized(picture: Picture, size_wh: Tuple[int, int]) -> Picture:
    width, height = size_wh
    if size_wh == picture.size_wh:
        return picture
    if picture.pixel_format == NV12 and (width % 2 or height % 2):
        return _resized(Picture("BGR", (picture.to_bgr(),)), size_wh)
    sizes = (size_wh, (width // 2, height // 2))  # the second is for NV12's chroma
    return Picture(picture.pixel_format, tuple(map(cv2.resize, picture.planes, sizes)))
