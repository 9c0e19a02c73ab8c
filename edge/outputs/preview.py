"""Pictures for people to watch: small enough for a screen, and made only when someone is looking."""

import threading
import time
from typing import Optional, Tuple

import cv2
import numpy as np

from edge.frames import Result
from edge.images import encode_image

MAX_SIZE_WH = (1280, 960)
MAX_FPS = 15
JPEG_QUALITY = 80


def shrunk(bgr: np.ndarray) -> np.ndarray:
    height, width = bgr.shape[:2]
    scale = min(MAX_SIZE_WH[0] / width, MAX_SIZE_WH[1] / height)
    if scale >= 1:
        return bgr
    return cv2.resize(bgr, (max(1, round(width * scale)), max(1, round(height * scale))))


class Preview:
    """One source's newest result as a JPEG, encoded once however many are watching."""

    def __init__(self) -> None:
        self._arrival = threading.Condition()
        self._newest: Tuple[int, Optional[Result]] = (0, None)  # with its serial number
        self._encoding = threading.Lock()
        self._jpeg = (0, b"")
        self._encoded_at = 0.0

    def update(self, result: Result) -> None:
        with self._arrival:
            self._newest = (self._newest[0] + 1, result)
            self._arrival.notify_all()

    def jpeg_other_than(self, serial: int, timeout: float) -> Optional[Tuple[int, bytes]]:
        """The newest picture and its serial number; None if none but `serial` comes in time."""
        with self._arrival:
            if not self._arrival.wait_for(lambda: self._newest[0] not in (0, serial), timeout):
                return None
        with self._encoding:
            due = self._encoded_at + 1 / MAX_FPS - time.monotonic()
            if self._jpeg[0] == serial or (due <= 0 and self._jpeg[0] != self._newest[0]):
                time.sleep(max(0.0, due))
                self._encoded_at = time.monotonic()
                newest, result = self._newest
                assert result
                self._jpeg = (newest, encode_image(shrunk(result.annotated()), ".jpg", JPEG_QUALITY))
            return self._jpeg
