"""The Detector: a picture in, boxes out, on the best backend that this machine has."""

import difflib
import logging
import queue
import weakref
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Mapping, Optional, Sequence, Tuple, Union

import cv2
import numpy as np

from edge.backends.choice import open_engine, open_model
from edge.backends.interface import Backend, Lane, StageSeconds
from edge.decode import Decoder, Detections
from edge.engines.engine_file import EngineRecord, is_engine, read_record
from edge.errors import UserError
from edge.letterbox import Size, network_shape
from edge.model_file import ModelName, find_model, load_model
from edge.model_info import ModelInfo
from edge.picture import BGR, BGRX, NV12, Picture

log = logging.getLogger("yolov7sd")

Image = Union[np.ndarray, Picture]
MAX_PIXELS = 16384 * 16384  # the letterbox kernel addresses a frame with 32-bit offsets
_CLOSE_SECONDS = 30


class Detector:
    """Finds objects in pictures. Any thread may call it; `concurrency` calls run at once, and others wait.

        with Detector("model.onnx") as detector:
            found = detector.detect(bgr_image)

    model: an ONNX file of ours, a bundled model's name, or an engine that `yolov7sd build --out` wrote.
    size: the network's longer side or exact (width, height); by default, the size it was trained at.
    conf, iou, max_det: keep scores above `conf`, drop a box that overlaps a better one of its class by
        more than `iou`, and return at most `max_det`.
    precision: "fp32", "fp16" or "int8". The attribute of the same name says what really runs.
    backend: "auto", "tensorrt" or "onnxruntime".
    classes, class_conf: the class names to keep, and confidences by class name in place of `conf`.
    frame_wh: the size of the pictures to come, so that the network can be a rectangle that just holds them.
    parallel: tune for frames a second from several threads, not for the latency of one frame.
    before_build: called if an engine must be built first, which takes minutes on a board.
    """

    info: ModelInfo
    network_wh: Tuple[int, int]

    def __init__(
        self,
        model: ModelName = "voc",
        *,
        size: Optional[Size] = None,
        conf: float = 0.25,
        iou: float = 0.45,
        max_det: int = 300,
        precision: Optional[str] = None,
        backend: str = "auto",
        classes: Optional[Iterable[str]] = None,
        class_conf: Optional[Mapping[str, float]] = None,
        frame_wh: Optional[Tuple[int, int]] = None,
        parallel: bool = False,
        before_build: Optional[Callable[[], None]] = None,
    ) -> None:
        def decoder(info: ModelInfo, network_wh: Tuple[int, int]) -> Decoder:
            self.info, self.network_wh = info, network_wh
            return Decoder(
                info, network_wh, _class_thresholds(info, conf, classes, class_conf or {}), iou, max_det
            )

        path = find_model(model)
        if is_engine(path):
            record = read_record(path)
            _check_engine_size(path, record, size)
            runtime = open_engine(
                path, record, decoder(record.info, record.network_wh), backend, precision, parallel
            )
        else:
            graph, info = load_model(path)
            network_wh = network_shape(
                info.trained_size if size is None else size, max(info.strides), frame_wh
            )
            runtime = open_model(graph, decoder(info, network_wh), backend, precision, parallel, before_build)
        self.backend, self.device, self.precision = runtime.name, runtime.device, runtime.precision
        self.concurrency = len(runtime.lanes)
        # Last in, first out: a lone caller keeps to one lane, whose buffers are warm in the cache.
        self._idle: "queue.LifoQueue[Optional[Lane]]" = queue.LifoQueue()
        for lane in runtime.lanes:
            self._idle.put(lane)
        self._finalizer = weakref.finalize(self, _shut_down, runtime, self._idle)

    def detect(self, image: Image) -> Detections:
        """`image` is a Picture, or uint8 [height, width, 3] BGR; BGRx and grey arrays work too."""
        return self.detect_timed(image)[0]

    def detect_timed(self, image: Image) -> Tuple[Detections, StageSeconds]:
        """Also gives seconds per stage, at no extra cost."""
        (result,) = self.detect_burst([image])
        return result

    def detect_burst(self, images: Sequence[Image]) -> Iterator[Tuple[Detections, StageSeconds]]:
        """`detect_timed` for a few pictures, which a CPU does faster. Holds a lane until it is used up."""
        pictures = [_as_picture(image) for image in images]
        with self._lane() as lane:
            for found, seconds in lane.detect_burst(pictures):
                yield found.with_area(), seconds

    def profile(self, image: Image) -> StageSeconds:
        """Seconds for every stage. TensorRT takes them with CUDA events, in a pass without the CUDA graph."""
        picture = _as_picture(image)
        with self._lane() as lane:
            return lane.profile(picture)

    def time_network(self) -> float:
        """Seconds for one run of the network alone, on the last picture. TensorRT uses CUDA events."""
        with self._lane() as lane:
            return lane.time_network()

    def close(self) -> None:
        """Wait for calls in progress, and release the backend. Also happens at exit."""
        self._finalizer()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    @contextmanager
    def _lane(self) -> Iterator[Lane]:
        lane = self._idle.get()
        try:
            if lane is None or not self._finalizer.alive:
                raise UserError("this Detector is closed")
            yield lane
        finally:
            self._idle.put(lane)


def _shut_down(runtime: Backend, idle: "queue.LifoQueue[Optional[Lane]]") -> None:
    try:
        for _ in runtime.lanes:
            idle.get(timeout=_CLOSE_SECONDS)
    except queue.Empty:
        log.warning("A frame is stuck in the detector, so its memory stays in use until the program ends.")
    else:
        runtime.close()
    finally:
        idle.put(None)  # wakes each waiting caller in turn


def _check_engine_size(path: Path, record: EngineRecord, size: Optional[Size]) -> None:
    if (
        size is not None
        and network_shape(size, max(record.info.strides), record.network_wh) != record.network_wh
    ):
        raise UserError(
            "{} was built for {}x{}: leave the size out, or give the ONNX file".format(
                path, *record.network_wh
            )
        )


def _class_thresholds(
    info: ModelInfo, conf: float, classes: Optional[Iterable[str]], class_conf: Mapping[str, float]
) -> np.ndarray:
    """One confidence a class. No score exceeds 1, which is how a class is filtered out."""
    names = info.class_names
    wanted = names if classes is None else [classes] if isinstance(classes, str) else list(classes)
    if not wanted:
        raise UserError("the list of classes to keep is empty, so nothing could be found")
    for name in [*wanted, *class_conf]:
        if name not in names:
            close = difflib.get_close_matches(str(name).lower(), names, n=1)
            hint = "Did you mean {!r}?".format(close[0]) if close else "It has: " + ", ".join(names)
            raise UserError("the model has no class {!r}. {}".format(name, hint))
    return np.array([class_conf.get(name, conf) if name in wanted else 1 for name in names], np.float32)


def _as_picture(image: Image) -> Picture:
    """Check all that a kernel would otherwise trust."""
    if isinstance(image, np.ndarray):
        if image.dtype == np.uint8 and image.size and image.ndim >= 2 and image.shape[2:] in ((), (1,)):
            image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
        image = Picture(BGRX if image.shape[2:] == (4,) else BGR, (image,))
    if not isinstance(image, Picture):
        hint = "; cv2.imread gives None for a file that it cannot read" if image is None else ""
        raise UserError("expected a BGR numpy array, not {}{}".format(type(image).__name__, hint))
    shapes = [plane.shape for plane in image.planes]
    height, width = (*shapes[0], 0, 0)[:2]
    expected = {
        BGR: [(height, width, 3)],
        BGRX: [(height, width, 4)],
        NV12: [(height, width), (height / 2, width / 2, 2)],
    }.get(image.pixel_format)
    if shapes != expected or not height * width or any(plane.dtype != np.uint8 for plane in image.planes):
        got = " and ".join("{} {}".format(plane.dtype, list(plane.shape)) for plane in image.planes)
        raise UserError(
            "expected uint8 pixels: BGR [height, width, 3], BGRx [height, width, 4], or NV12 with even "
            "sides; got {} as {}".format(got, image.pixel_format)
        )
    if width * height > MAX_PIXELS:
        limit = "the limit is {} megapixels".format(MAX_PIXELS // 10**6)
        raise UserError("a picture of {}x{} is too large: {}".format(width, height, limit))
    return image
