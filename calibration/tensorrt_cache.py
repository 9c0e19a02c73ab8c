"""The ranges as a TensorRT calibration cache, which trtexec and DeepStream apply to the float model."""

import re
import struct
from collections.abc import Collection, Mapping

from calibration.graph import FloatGraph
from calibration.ranges import LEVELS
from edge.errors import UserError


def cache_header(tensorrt_version: str) -> str:
    """TensorRT checks this line against its own version and the calibrator's kind.

    trtexec and DeepStream both present an EntropyCalibration2 calibrator, whatever made the ranges.
    """
    match = re.fullmatch(r"(8|9|10)\.(\d{1,2})(?:\.(\d{1,2})(?:\.\d+)?)?", tensorrt_version.strip(), re.ASCII)
    if not match:
        raise UserError(
            f"--tensorrt is a version from 8 to 10, such as 8.5.2 or 10.3.0, not {tensorrt_version!r}. "
            "TensorRT 11 reads no cache, only the INT8 model"
        )
    major, minor, patch = (int(part or 0) for part in match.groups())
    return f"TRT-{major * (10000 if major >= 10 else 1000) + minor * 100 + patch}-EntropyCalibration2"


def cache_text(
    header: str, graph: FloatGraph, ranges: Mapping[str, float], float_layers: Collection[str]
) -> str:
    """Each line holds the bits of a float32 scale. TensorRT leaves a tensor that has no line in float."""
    in_float = {name for layer in graph.layers if layer.name in float_layers for name in layer.inputs}
    in_float |= {value.name for value in graph.model.graph.output}
    lines = [
        f"{name}: {struct.pack('>f', ranges[name] / LEVELS).hex()}"
        for name in graph.feature_maps
        if name not in in_float
    ]
    return "\n".join([header, *lines, ""])
