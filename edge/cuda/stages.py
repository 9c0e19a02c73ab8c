"""The GPU's work on either side of the network: the buffers and launches of our three kernels."""

from typing import Any, Sequence

import numpy as np

from edge.cuda.errors import GpuError
from edge.cuda.frame import FrameUpload
from edge.cuda.workspace import Buffer, Workspace
from edge.decode import NON_FINITE, Decoder, Detections
from edge.errors import InferenceError

# The twin of Plane in decode.cu.
_PLANE = np.dtype([("logits", np.uint64), ("layout", np.int32, 4), ("sizes", np.float32, 3)], align=True)
# The result is 32-bit words: Counts from shared.cuh, then each Detection from nms.cu.
_COUNT_WORDS, _DETECTION_WORDS = 3, 6
_LETTERBOX_BLOCK = (32, 8, 1)  # a warp writes one run of a row
_DECODE_THREADS = 128
_NMS_THREADS = 512  # THREADS in nms.cu


class Stages:
    """Each step only enqueues, with the same arguments every frame, so a CUDA graph can hold them.

    `network_input` and `maps` are FP32 or FP16, shaped as `decoder` expects. Keep the device active.
    """

    def __init__(
        self, workspace: Workspace, decoder: Decoder, network_input: Buffer, maps: Sequence[Buffer]
    ) -> None:
        width, height = decoder.network_wh
        shapes = [buffer.shape for buffer in (network_input, *maps)]
        expected = [(1, 3, height, width), *decoder.map_shapes]
        if shapes != expected:
            raise GpuError("the engine's tensors are {}, expected {}".format(shapes, expected))
        self._workspace = workspace
        self.frame = FrameUpload(workspace, decoder.network_wh)

        planes = _planes(decoder, maps)
        predictions = int(planes["layout"][-1, 1])
        self._host_result = workspace.driver.pagelocked_empty(
            _COUNT_WORDS + _DETECTION_WORDS * decoder.max_det, np.int32
        )
        self._result = workspace.allocate(self._host_result.shape, np.int32).address
        candidates = [
            workspace.allocate((predictions,), np.uint64).address,  # keys
            workspace.allocate((predictions, 4), np.float32).address,  # boxes
            workspace.allocate((predictions,), np.int32).address,  # class ids
        ]
        slot, kernel = self.frame.slot.address, workspace.device.kernel
        self._launches = {
            "letterbox": (
                kernel("letterbox", "PPiii"),
                (_blocks(width, _LETTERBOX_BLOCK[0]), _blocks(height, _LETTERBOX_BLOCK[1])),
                _LETTERBOX_BLOCK,
                (slot, network_input.address, _is_half(network_input), width, height),
            ),
            "decode": (
                kernel("decode", "PPPPPPiif"),
                (_blocks(predictions, _DECODE_THREADS), 1),
                (_DECODE_THREADS, 1, 1),
                (
                    workspace.constant(planes).address,
                    workspace.constant(decoder.class_conf).address,
                    self._result,
                    *candidates,
                    predictions,
                    len(decoder.class_conf),
                    float(decoder.objectness_floor),
                ),
            ),
            "nms": (
                kernel("nms", "PPPPPfi"),
                (1, 1),
                (_NMS_THREADS, 1, 1),
                (slot, self._result, *candidates, float(decoder.iou), int(decoder.max_det)),
            ),
        }

    def letterbox(self) -> None:
        self._launch(*self._launches["letterbox"])

    def decode(self) -> None:
        self._workspace.driver.memset_d32_async(self._result, 0, _COUNT_WORDS, self._workspace.stream)
        self._launch(*self._launches["decode"])

    def nms(self) -> None:
        self._launch(*self._launches["nms"])

    def download(self) -> None:
        self._workspace.driver.memcpy_dtoh_async(self._host_result, self._result, self._workspace.stream)

    def wait(self) -> Detections:
        """The frame's one synchronisation. The result is the caller's own copy."""
        self._workspace.stream.synchronize()
        _, non_finite, count = self._host_result[:_COUNT_WORDS].tolist()
        if non_finite:
            raise InferenceError(NON_FINITE)
        words = (
            self._host_result[_COUNT_WORDS:][: count * _DETECTION_WORDS]
            .copy()
            .reshape(count, _DETECTION_WORDS)
        )
        floats = words.view(np.float32)
        return Detections(floats[:, :4].copy(), floats[:, 4].copy(), words[:, 5].copy())

    def close(self) -> None:
        """Drop the pinned memory. The workspace frees the rest."""
        self.frame.close()
        self._host_result = None

    def _launch(
        self, kernel: Any, grid: Sequence[int], block: Sequence[int], arguments: Sequence[Any]
    ) -> None:
        kernel.prepared_async_call(grid, block, self._workspace.stream, *arguments)


def _planes(decoder: Decoder, maps: Sequence[Buffer]) -> np.ndarray:
    planes, end = [], 0
    for buffer, stride, anchors in zip(maps, decoder.info.strides, decoder.info.anchors):
        rows, columns = buffer.shape[2:]
        for index, anchor_wh in enumerate(anchors):
            end += rows * columns
            logits = buffer.address + index * decoder.fields * rows * columns * buffer.dtype.itemsize
            planes.append((logits, (_is_half(buffer), end, rows * columns, columns), (stride, *anchor_wh)))
    return np.array(planes, _PLANE)


def _is_half(buffer: Buffer) -> int:
    return int(buffer.dtype == np.float16)


def _blocks(items: int, per_block: int) -> int:
    return -(-items // per_block)
