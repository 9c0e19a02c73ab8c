"""ONNX to a serialized engine, on TensorRT 8.2 to 11. Calls are chosen by what the module offers."""

from pathlib import Path
from typing import Any, Optional

import onnx

from edge.cache import read_checked, write_checked
from edge.cuda.errors import GpuError
from edge.engines.tensorrt_api import TensorRt
from edge.graph_edits import as_fp16

OUT_OF_MEMORY_CURE = "Stop other programs (a desktop takes hundreds of MB), add swap, or use a smaller --size"


def build_plan(
    tensorrt: TensorRt,
    model: onnx.ModelProto,
    precision: str,
    workspace_bytes: int,
    timing_cache: Optional[Path] = None,
    describe_layers: bool = False,
) -> bytes:
    """`model` has a fixed input size, and Q/DQ nodes if and only if `precision` is int8.

    `describe_layers` logs each layer left after fusion, and makes the engine slower to enqueue.
    """
    trt = tensorrt.module
    builder = trt.Builder(tensorrt.logger)
    config = builder.create_builder_config()
    if hasattr(config, "set_memory_pool_limit"):
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace_bytes)
    else:
        config.max_workspace_size = workspace_bytes
    if describe_layers:
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED

    if precision == "fp32":
        config.clear_flag(trt.BuilderFlag.TF32)  # on by default, with FP16's 10 bits of mantissa
    if hasattr(trt.BuilderFlag, "FP16"):
        creation = trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH
        if precision != "fp32":
            config.set_flag(trt.BuilderFlag.FP16)  # in an INT8 engine, for the layers left in float
        if precision == "int8":
            config.set_flag(trt.BuilderFlag.INT8)
    else:
        creation = trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED
        if precision == "fp16":
            model = as_fp16(model)

    network = builder.create_network(1 << int(creation))
    # The parser owns the weights, so it and its input must outlive the build.
    parser, serialized = trt.OnnxParser(network, tensorrt.logger), model.SerializeToString()
    if not parser.parse(serialized):
        reasons = [_explain(parser.get_error(index), model) for index in range(min(parser.num_errors, 3))]
        raise GpuError(
            "TensorRT {} cannot read the model: {}".format(
                trt.__version__, "; ".join(reasons) or tensorrt.take_errors()
            )
        )

    timings = _attach_timings(config, timing_cache) if timing_cache else None
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        reason = tensorrt.take_errors()
        if "out of memory" in reason.lower() or "outofmemory" in reason.lower():
            reason += ". " + OUT_OF_MEMORY_CURE
        elif precision == "int8":  # TensorRT 8 has no kernel for some layers between Q/DQ nodes
            reason += ". Try --precision fp16, which takes the same file"
        elif "could not find any implementation" in reason.lower():
            reason += ". The workspace, a share of free memory, may be too small. " + OUT_OF_MEMORY_CURE
        raise GpuError("TensorRT {} could not build the engine: {}".format(trt.__version__, reason))
    if timing_cache and timings is not None:
        write_checked(timing_cache, bytes(memoryview(timings.serialize())))
    return bytes(memoryview(plan))


def _attach_timings(config: Any, path: Path) -> Any:
    """Earlier builds' kernel timings or, if TensorRT refuses those, an empty cache."""
    for stored in (read_checked(path) or b"", b""):
        timings = config.create_timing_cache(stored)
        if timings is not None and config.set_timing_cache(timings, False):
            return timings
    return None


def _explain(error: Any, model: onnx.ModelProto) -> str:
    if not 0 <= error.node() < len(model.graph.node):
        return str(error.desc())
    node = model.graph.node[error.node()]
    return "node {!r} ({}): {}".format(node.name or node.output[0], node.op_type, error.desc())
