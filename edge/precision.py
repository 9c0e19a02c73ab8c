"""Settling the precision that was asked for against the model file and the hardware."""

import logging
from typing import Optional, Tuple

import onnx

from edge.cuda.device import Gpu
from edge.detector_options import PRECISIONS
from edge.errors import UserError
from edge.graph_edits import is_quantized, without_quantization

log = logging.getLogger("yolov7sd")


def choose_precision(
    model: onnx.ModelProto, asked: Optional[str], default: str, gpu: Optional[Gpu] = None
) -> Tuple[onnx.ModelProto, str]:
    """The precision that will really run, and the graph for it: Q/DQ for int8, float otherwise."""
    if asked not in (None, *PRECISIONS):
        raise UserError("the precision is one of {}, not {!r}".format(", ".join(PRECISIONS), asked))
    quantized = is_quantized(model)
    precision = supported_precision(asked or ("int8" if quantized else default), gpu)
    if precision == "int8" and not quantized:
        raise UserError(
            "int8 needs a calibrated model. Make one with: "
            "yolov7sd calibrate MODEL --images DIR --out model.int8.onnx"
        )
    return without_quantization(model) if quantized and precision != "int8" else model, precision


def supported_precision(precision: str, gpu: Optional[Gpu]) -> str:
    if precision == "int8" and gpu and not gpu.has_int8:
        log.warning("%s has no INT8 hardware, so INT8 would be slower than FP16. Using FP16.", gpu.name)
        return "fp16"
    return precision
