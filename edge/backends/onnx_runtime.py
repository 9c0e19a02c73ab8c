"""The ONNX Runtime backend: the network on its CUDA provider or the CPU, and the rest in numpy."""

import copy
import logging
import os
from time import perf_counter
from typing import Any, Callable, Iterator, List, Optional, Sequence, Tuple, TypeVar

import cv2
import numpy as np
import onnx
import onnxruntime as ort
import psutil

from edge.backends.canvas import Canvas
from edge.backends.cpu_graph import PIXELS_NAME, take_raw_pixels
from edge.backends.interface import Backend, Lane, StageSeconds
from edge.decode import Decoder, Detections
from edge.errors import InferenceError, UserError
from edge.graph_edits import as_fp16, is_quantized, rounded_to_fp16, with_input_size
from edge.picture import Picture
from edge.precision import choose_precision

log = logging.getLogger("yolov7sd")

Product = TypeVar("Product")

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# Beyond this, more threads only wait on each other, and each lane holds a frame's activations.
_MAX_THREADS = 8


def open_session(model: onnx.ModelProto, threads: int = 1, provider: str = CPU) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures arrive as exceptions
    # Between frames the cores belong to video decoding, not to workers spinning for the next run.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if is_quantized(model):
        # Run Q/DQ as written, as TensorRT does. Fused x86 kernels saturate on CPUs without VNNI.
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    # CUDA's default for fp32 is TF32, with FP16's 10 bits of mantissa. Releases before 1.18 have no switch.
    has_tf32_switch = provider == CUDA and tuple(map(int, ort.__version__.split(".")[:2])) >= (1, 18)
    try:
        return ort.InferenceSession(
            model.SerializeToString(), options, [provider], [{"use_tf32": "0"} if has_tf32_switch else {}]
        )
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise UserError("ONNX Runtime {} cannot load the model: {}".format(ort.__version__, error)) from error


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"

    def __init__(
        self, model: onnx.ModelProto, decoder: Decoder, precision: Optional[str], parallel: bool
    ) -> None:
        model, self.precision = choose_precision(model, precision, default="fp32")
        model = with_input_size(model, decoder.network_wh)
        cores = usable_cores()
        session = self._open_cuda(model) if CUDA in ort.get_available_providers() else None
        if session is not None:
            self.device, lanes = "CUDA", 2 if parallel else 1
        else:
            self.device, lanes = "CPU", cores if parallel else 1
            if self.precision == "fp16":
                log.info("On a CPU, fp16 is emulated by rounding each layer: it shows accuracy, not speed.")
                model = rounded_to_fp16(model)
            take_raw_pixels(model)
            session = open_session(
                model, 1 if parallel else min(cores, psutil.cpu_count(logical=False) or cores)
            )
        if lanes > 1:
            cv2.setNumThreads(1)  # every core has a frame already
        self.lanes = [_Lane(session, decoder) for _ in range(lanes)]

    def _open_cuda(self, model: onnx.ModelProto) -> Optional[ort.InferenceSession]:
        model = as_fp16(model) if self.precision == "fp16" else copy.deepcopy(model)
        take_raw_pixels(model)
        try:
            session = open_session(model, provider=CUDA)
            if CUDA in session.get_providers():
                return session
            cause = "its CUDA and cuDNN libraries or a GPU are missing"
        except UserError as error:
            cause = str(error)
        log.warning("ONNX Runtime's CUDA provider did not start, so the CPU runs the network: %s", cause)
        return None

    def close(self) -> None:
        self.lanes = []


class _Lane(Lane):
    def __init__(self, session: ort.InferenceSession, decoder: Decoder) -> None:
        self._session, self._decoder = session, decoder
        self._output_names = list(decoder.info.output_names)
        self._canvases = [Canvas(decoder.network_wh)]

    def detect(self, picture: Picture) -> Tuple[Detections, StageSeconds]:
        (result,) = self.detect_burst([picture])
        return result

    def detect_burst(self, pictures: Sequence[Picture]) -> Iterator[Tuple[Detections, StageSeconds]]:
        """A stage at a time. The network empties the CPU's caches, which doubles the cost of what follows."""
        while len(self._canvases) < len(pictures):
            self._canvases.append(Canvas(self._decoder.network_wh))
        canvases = self._canvases[: len(pictures)]
        drawn = [_timed(canvas.draw, picture) for canvas, picture in zip(canvases, pictures)]
        ran = [_timed(self._run, canvas) for canvas in canvases]
        for (geometry, drawing), (maps, running) in zip(drawn, ran):
            found, decoding = _timed(self._decoder, maps, geometry)
            yield found, {"letterbox": drawing, "network": running, "decode": decoding}

    def time_network(self) -> float:
        return _timed(self._run, self._canvases[0])[1]

    def _run(self, canvas: Canvas) -> List[np.ndarray]:
        try:
            maps: List[np.ndarray] = self._session.run(self._output_names, {PIXELS_NAME: canvas.pixels})
        except Exception as error:
            raise InferenceError("ONNX Runtime could not run the model: {}".format(error)) from error
        return maps


def _timed(stage: Callable[..., Product], *arguments: Any) -> Tuple[Product, float]:
    start = perf_counter()
    return stage(*arguments), perf_counter() - start


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MAX_THREADS)
