"""Choosing and opening a backend, and saying which and why. Each is imported only if it is used."""

import logging
from pathlib import Path
from typing import Callable, Optional

import onnx

from edge.backends.interface import Backend
from edge.board.identity import read_board
from edge.cuda.errors import GpuError
from edge.cuda.stack import StackError, require_gpu
from edge.decode import Decoder
from edge.detector_options import BACKENDS
from edge.engines.engine_file import EngineRecord
from edge.errors import UserError
from edge.precision import supported_precision

log = logging.getLogger("yolov7sd")


def open_model(
    model: onnx.ModelProto,
    decoder: Decoder,
    backend: str,
    precision: Optional[str],
    parallel: bool,
    before_build: Optional[Callable[[], None]],
) -> Backend:
    if backend not in BACKENDS:
        raise UserError("the backend is one of {}, not {!r}".format(", ".join(BACKENDS), backend))
    reason = "as asked" if backend != "auto" else "the fastest backend here"
    if backend != "onnxruntime":
        try:
            target = require_gpu()
            from edge.backends.tensor_rt import TensorRtBackend
            from edge.engines.build import cached_engine

            engine, record, _ = cached_engine(model, decoder.network_wh, precision, target, before_build)
            return _announced(TensorRtBackend(engine, record.precision, decoder, parallel), decoder, reason)
        except GpuError as error:
            if backend == "tensorrt":
                raise
            if read_board():
                raise GpuError(
                    "{}. `yolov7sd doctor` checks the board; `--backend onnxruntime` runs, slowly, "
                    "without TensorRT".format(error)
                ) from error
            if isinstance(error, StackError):
                reason = "because {}".format(error.problem.cause)
            else:
                log.warning("TensorRT failed: %s", error)
                reason = "because TensorRT failed"
    from edge.backends.onnx_runtime import OnnxRuntimeBackend

    return _announced(OnnxRuntimeBackend(model, decoder, precision, parallel), decoder, reason)


def open_engine(
    path: Path, record: EngineRecord, decoder: Decoder, backend: str, precision: Optional[str], parallel: bool
) -> Backend:
    if backend not in ("auto", "tensorrt"):
        raise UserError("{} is a TensorRT engine: give the ONNX file to run on {}".format(path, backend))
    try:
        target = require_gpu()
    except GpuError as error:
        raise GpuError("{} is an engine for {}, and {}".format(path, record.built_for, error)) from error
    if precision and supported_precision(precision, target.gpu) != record.precision:
        raise UserError(
            "{} was built as {}: give the ONNX file to run in {}".format(path, record.precision, precision)
        )
    from edge.backends.tensor_rt import TensorRtBackend
    from edge.engines.build import load_engine

    runtime = TensorRtBackend(load_engine(path, record, target), record.precision, decoder, parallel)
    return _announced(runtime, decoder, "because the model is an engine")


def _announced(runtime: Backend, decoder: Decoder, reason: str) -> Backend:
    log.info(
        "Using %s on %s (%s, %dx%d), %s.",
        runtime.name,
        runtime.device,
        runtime.precision,
        *decoder.network_wh,
        reason,
    )
    return runtime
