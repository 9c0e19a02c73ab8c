"""The letterbox for a CPU: straight into the bytes that the network reads."""

from typing import Tuple

import cv2
import numpy as np

from edge.letterbox import Geometry, fit, resize
from edge.model_info import PAD_VALUE
from edge.picture import NV12, Picture


class Canvas:
    def __init__(self, network_wh: Tuple[int, int]) -> None:
        self._network_wh = network_wh
        self.pixels = np.empty((1, 3, network_wh[1], network_wh[0]), np.uint8)  # RGB
        self._reshape(network_wh)

    def draw(self, picture: Picture) -> Geometry:
        """Two passes over bytes: resize, then split into the planes."""
        if picture.size_wh != self._geometry.source_wh:
            self._reshape(picture.size_wh)
        source = picture.to_bgr() if picture.pixel_format == NV12 else picture.planes[0]
        resized = resize(source, self._geometry)
        cv2.split(resized, self._bgrx_planes[: resized.shape[2]])
        return self._geometry

    def _reshape(self, source_wh: Tuple[int, int]) -> None:
        """Paint the padding, which then lasts for as long as pictures keep their size."""
        self._geometry = fit(source_wh, self._network_wh)
        self.pixels.fill(PAD_VALUE)
        self._bgrx_planes = [plane[self._geometry.window] for plane in self.pixels[0, ::-1]]
        self._bgrx_planes.append(np.empty_like(self._bgrx_planes[0]))
