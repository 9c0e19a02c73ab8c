"""Our own build code on NVIDIA's real parser and builder. TensorRT-RTX builds without a GPU."""

import importlib.util
import logging
import re

from edge.engines.plan import build_plan
from edge.engines.tensorrt_api import open_tensorrt
from edge.graph_edits import with_input_size
from edge.precision import choose_precision
from tests.support.needs import require


def build_with_rtx(model, network_wh, precision):
    """(name, type) of each layer left after fusion. Raises UserError if TensorRT refuses the model."""
    require(importlib.util.find_spec("tensorrt_rtx"), "pip install tensorrt-rtx-cu13")
    model, precision = choose_precision(model, precision, "fp16")
    lines = []
    log = logging.getLogger("yolov7sd")

    def collect(record):
        lines.append(record.getMessage())
        return record.levelno > logging.DEBUG

    level = log.level
    log.setLevel(logging.DEBUG)
    log.addFilter(collect)
    try:
        tensorrt = open_tensorrt("tensorrt_rtx")
        assert build_plan(
            tensorrt, with_input_size(model, network_wh), precision, 1 << 30, describe_layers=True
        )
    finally:
        log.removeFilter(collect)
        log.setLevel(level)
    return re.findall(r"Name: (.*?), LayerType: (\w+)", "\n".join(lines))
