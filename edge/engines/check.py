"""Comparing a new engine with ONNX Runtime on the same input."""

from contextlib import ExitStack, closing
from typing import Dict, Mapping

import numpy as np
import onnx

from edge.backends.onnx_runtime import open_session, usable_cores
from edge.cuda.device import Device
from edge.cuda.errors import GpuError
from edge.cuda.workspace import Workspace
from edge.engines.runtime import Engine, Execution
from edge.engines.tensorrt_api import TensorRt
from edge.letterbox import letterbox
from edge.model_info import INPUT_NAME
from edge.synthetic import clouds

# The largest disagreement allowed. An engine that ignored its input would score about 1.
LIMITS = {"fp32": 0.01, "fp16": 0.15, "int8": 0.6}
# Rounding must not look large in a map that barely varies, so the spread counts as at least this many
# logits, and this share of the channel's level: FP16's steps are 0.016 apart at a logit of -16.
_LEAST_SPREAD, _LEAST_SHARE = 0.1, 0.05


def check_plan(
    device: Device, tensorrt: TensorRt, plan: bytes, model: onnx.ModelProto, precision: str
) -> float:
    """Return the plan's disagreement with `model`, or raise GpuError if it is too large."""
    with device.active(), ExitStack() as resources:
        engine = resources.enter_context(closing(Engine(tensorrt, plan)))
        workspace = resources.enter_context(closing(Workspace(device)))
        execution = resources.enter_context(closing(Execution(engine, workspace)))
        outputs = dict(execution.buffers)
        network_input = outputs.pop(INPUT_NAME)
        height, width = network_input.shape[2:]
        images, _ = letterbox(clouds(width, height), (width, height))
        workspace.write(network_input, images)
        execution.enqueue()
        actual = {name: workspace.read(buffer) for name, buffer in outputs.items()}
    maps = open_session(model, usable_cores()).run(list(actual), {INPUT_NAME: images})
    by_output = disagreement(actual, dict(zip(actual, maps)))
    for name, measured in by_output.items():
        if not measured <= LIMITS[precision]:
            found = "is off by {:.3g}, and the limit is {}".format(measured, LIMITS[precision])
            cure = "Try --precision fp32" if precision != "fp32" else "Run `yolov7sd doctor`"
            raise GpuError(
                "the {} engine disagrees with ONNX Runtime, so it is refused: output {} {}. {}".format(
                    precision, name, found if np.isfinite(measured) else "holds NaN or infinity", cure
                )
            )
    return max(by_output.values())


def disagreement(actual: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> Dict[str, float]:
    """For each output [1, channels, rows, columns], the RMS error of its worst channel.

    The unit is how much that channel, or a typical one if that is more, varies over the picture.
    """
    result = {}
    for name, reference in expected.items():
        with np.errstate(invalid="ignore"):
            error = np.sqrt(np.square(actual[name].astype(np.float64) - reference).mean(axis=(0, 2, 3)))
            spread = reference.std(axis=(0, 2, 3))
            least = np.maximum(_LEAST_SHARE * np.abs(reference).mean(axis=(0, 2, 3)), _LEAST_SPREAD)
            result[name] = float((error / np.maximum(spread, np.maximum(least, spread.mean()))).max())
    return result
