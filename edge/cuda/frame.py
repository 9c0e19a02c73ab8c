"""Getting a raw frame and its geometry to the GPU in one copy."""

from typing import List, Optional, Tuple

import numpy as np

from edge.cuda.workspace import Buffer, Workspace
from edge.letterbox import fit
from edge.picture import Picture

# Twins of Frame in shared.cuh and Tap in letterbox.cu.
_FRAME = np.dtype({"names": ["layout", "geometry"], "formats": ["4i4", "6f4"], "itemsize": 48})
_TAP_BYTES = 16
_WEIGHT_ONE = 2048
_PIXEL_ALIGNMENT = 256


class FrameUpload:
    """A pinned buffer of [Frame | taps | pixels] and its copy on the device. Both grow to the largest frame.

    Pinned memory is uncached on a TX2 or Nano, so the CPU only ever writes whole rows to it.
    """

    def __init__(self, workspace: Workspace, network_wh: Tuple[int, int]) -> None:
        self._workspace, self._network_wh = workspace, network_wh
        self.slot = workspace.allocate((1,), np.uint64)  # holds the address of the device's copy
        self._on_device: Optional[Buffer] = None
        self._pinned = self._in_use = np.empty(0, np.uint8)
        self._planes: List[np.ndarray] = []

    def stage(self, picture: Picture) -> None:
        """Copy the pixels, without their rows' padding, to pinned memory. The stream must be idle."""
        if [plane.shape for plane in picture.planes] != [plane.shape for plane in self._planes]:
            self._lay_out(picture)
        for staged, plane in zip(self._planes, picture.planes):
            packed_rows = plane.strides[1:] == staged.strides[1:]
            np.copyto(staged, plane if packed_rows else np.ascontiguousarray(plane))

    def upload(self) -> None:
        assert self._on_device is not None, "stage a picture first"
        self._workspace.driver.memcpy_htod_async(
            self._on_device.address, self._in_use, self._workspace.stream
        )

    def close(self) -> None:
        self._pinned = self._in_use = np.empty(0, np.uint8)
        self._planes = []

    def _lay_out(self, picture: Picture) -> None:
        self._planes = []
        geometry = fit(picture.size_wh, self._network_wh)
        header_bytes = _FRAME.itemsize + _TAP_BYTES * sum(self._network_wh)
        offsets = [-(-header_bytes // _PIXEL_ALIGNMENT) * _PIXEL_ALIGNMENT]
        for plane in picture.planes:
            offsets.append(offsets[-1] + plane.size)
        self._reserve(offsets[-1])

        row = picture.planes[0][0]
        layout = (row[0].size, row.size, offsets[0], offsets[1])
        frame = np.array([(layout, geometry.pad_xy + geometry.scale_xy + geometry.source_wh)], _FRAME)
        columns, rows = (_taps(*axis) for axis in zip(*geometry, self._network_wh))
        # At the left and right edges OpenCV takes one pixel whole. At the top and bottom it blends a row
        # with itself, which rounds differently.
        columns[(columns[:, 0] == columns[:, 1]) & columns[:, 2:].any(axis=1), 2:] = _WEIGHT_ONE, 0
        self._pinned[:header_bytes] = np.frombuffer(
            frame.tobytes() + columns.tobytes() + rows.tobytes(), np.uint8
        )
        self._in_use = self._pinned[: offsets[-1]]
        spans = zip(picture.planes, offsets, offsets[1:])
        self._planes = [self._pinned[start:end].reshape(plane.shape) for plane, start, end in spans]

    def _reserve(self, size: int) -> None:
        if size <= self._pinned.size:
            return
        self.close()
        if self._on_device is not None:
            self._workspace.free(self._on_device)
            self._on_device = None
        self._on_device = self._workspace.allocate((size,), np.uint8)
        self._workspace.write(self.slot, np.array([self._on_device.address], np.uint64))
        self._pinned = self._workspace.driver.pagelocked_empty(size, np.uint8)


def _taps(source: int, resized: int, pad: int, network: int) -> np.ndarray:
    """int32 [network, 4] along one axis: two source indices and their weights, as cv2.resize finds them."""
    position = ((np.arange(resized) + 0.5) * (1 / (resized / source)) - 0.5).astype(np.float32)
    first = np.floor(position)
    fraction = position - first
    taps = np.zeros((network, 4), np.int32)
    taps[pad : pad + resized, :2] = np.clip(np.stack([first, first + 1], axis=1), 0, source - 1)
    taps[pad : pad + resized, 2:] = np.rint(np.stack([1 - fraction, fraction], axis=1) * _WEIGHT_ONE)
    return taps
