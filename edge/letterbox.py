"""Fitting a picture into the network's rectangle. This is the reference for letterbox.cu."""

from typing import NamedTuple, Optional, Tuple, Union

import cv2
import numpy as np

from edge.errors import UserError
from edge.model_info import PAD_VALUE

MAX_NETWORK_SIDE = 4096
PIXEL_SCALE = np.float32(1 / 255)

Size = Union[int, Tuple[int, int]]  # the longer side, or an exact (width, height)


class Geometry(NamedTuple):
    """Where a source picture lies in the network's input. All in pixels."""

    source_wh: Tuple[int, int]
    resized_wh: Tuple[int, int]
    pad_xy: Tuple[int, int]  # left and top; an odd pixel of padding goes to the right or bottom

    @property
    def scale_xy(self) -> Tuple[float, float]:
        """Source pixels per network pixel."""
        return self.source_wh[0] / self.resized_wh[0], self.source_wh[1] / self.resized_wh[1]

    @property
    def window(self) -> Tuple[slice, slice]:
        """The rows and columns of the network's input that hold the picture."""
        (left, top), (width, height) = self.pad_xy, self.resized_wh
        return slice(top, top + height), slice(left, left + width)

    def to_source(self, boxes: np.ndarray) -> np.ndarray:
        """Map float32 [n, 4] corners from network pixels to source pixels, clipped to the picture."""
        pad, scale, limit = np.array([self.pad_xy * 2, self.scale_xy * 2, self.source_wh * 2], np.float32)
        return np.minimum(np.maximum((boxes - pad) * scale, np.float32(0)), limit)


def fit(source_wh: Tuple[int, int], network_wh: Tuple[int, int]) -> Geometry:
    """Scale the source, up or down, to the largest size that fits, and centre it."""
    source_w, source_h, network_w, network_h = map(int, (*source_wh, *network_wh))
    ratio = min(network_w / source_w, network_h / source_h)
    width, height = max(1, round(source_w * ratio)), max(1, round(source_h * ratio))
    padding = (network_w - width) // 2, (network_h - height) // 2
    return Geometry((source_w, source_h), (width, height), padding)


def network_shape(size: Size, max_stride: int, frame_wh: Optional[Tuple[int, int]] = None) -> Tuple[int, int]:
    """The network's (width, height).

    A pair is taken exactly. One number is the longer side, rounded up to the stride: the result is the
    smallest stride-aligned rectangle that holds a `frame_wh` picture, or a square if there is none.
    """

    def align(side: int) -> int:
        return -(-int(side) // max_stride) * max_stride

    sides = (size,) if isinstance(size, (int, np.integer)) else tuple(size)
    shown = "x".join(str(side) for side in sides)
    if len(sides) > 2 or not all(0 < side <= MAX_NETWORK_SIDE for side in sides):
        raise UserError("size {} is out of range: a side is 1 to {} pixels".format(shown, MAX_NETWORK_SIDE))
    width, height = align(sides[0]), align(sides[-1])
    if len(sides) == 2 and sides != (width, height):
        raise UserError(
            "size {} does not suit this model, whose sides are multiples of {}: try {}x{}".format(
                shown, max_stride, width, height
            )
        )
    if len(sides) == 1 and frame_wh is not None:
        width, height = fit(frame_wh, (width, height)).resized_wh
    return align(width), align(height)


def resize(pixels: np.ndarray, geometry: Geometry) -> np.ndarray:
    """uint8 [height, width, channels] at `geometry.resized_wh`; `pixels` itself if it has that size."""
    if geometry.resized_wh == geometry.source_wh:
        return pixels
    return cv2.resize(pixels, geometry.resized_wh, interpolation=cv2.INTER_LINEAR)


def letterbox(
    bgr: np.ndarray, network_wh: Tuple[int, int], out: Optional[np.ndarray] = None
) -> Tuple[np.ndarray, Geometry]:
    """Turn uint8 BGR [height, width, 3] into the network's input: float32 [1, 3, H, W], RGB, 0..1."""
    geometry = fit((bgr.shape[1], bgr.shape[0]), network_wh)
    if out is None:
        out = np.empty((1, 3, network_wh[1], network_wh[0]), np.float32)
    out.fill(PAD_VALUE)
    for plane, channel in zip(out[0], cv2.split(resize(bgr, geometry))[2::-1]):
        plane[geometry.window] = channel
    out *= PIXEL_SCALE
    return out, geometry
