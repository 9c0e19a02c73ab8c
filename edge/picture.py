"""A frame's pixels, as the camera or decoder delivered them."""

from typing import NamedTuple, Tuple

import cv2
import numpy as np

BGR = "BGR"
BGRX = "BGRx"
NV12 = "NV12"


class Picture(NamedTuple):
    """uint8 planes, whose rows may be padded: a plane's `strides[0]` is its row stride in bytes.

    BGR: one plane [height, width, 3]. BGRx: one plane [height, width, 4].
    NV12 (BT.601, limited range, even sides): luma [height, width] and chroma [height / 2, width / 2, 2].
    """

    pixel_format: str
    planes: Tuple[np.ndarray, ...]

    @property
    def size_wh(self) -> Tuple[int, int]:
        height, width = self.planes[0].shape[:2]
        return width, height

    def to_bgr(self) -> np.ndarray:
        """uint8 [height, width, 3]. A BGR picture returns its own pixels, not a copy."""
        if self.pixel_format == NV12:
            luma, chroma = self.planes
            if luma.strides[0] != chroma.strides[0]:  # OpenCV 4.1 would use the first stride for both
                luma, chroma = np.ascontiguousarray(luma), np.ascontiguousarray(chroma)
            return cv2.cvtColorTwoPlane(luma, chroma, cv2.COLOR_YUV2BGR_NV12)
        if self.pixel_format == BGRX:
            return cv2.cvtColor(self.planes[0], cv2.COLOR_BGRA2BGR)
        return self.planes[0]
