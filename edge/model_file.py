"""Finding and reading model files."""

import os
import shlex
from pathlib import Path
from typing import Tuple, Union

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from edge.errors import UserError
from edge.graph_edits import remove_unused
from edge.model_info import BOX_FIELDS, INPUT_NAME, METADATA_KEY, ModelInfo

BUNDLED = Path(__file__).resolve().parent / "models"
ENGINE_SUFFIXES = (".engine", ".plan", ".trt")

ModelName = Union[str, "os.PathLike[str]"]


def find_model(name_or_path: ModelName) -> Path:
    """A file's path, or that of the bundled model of this name."""
    path = Path(os.path.expanduser(os.fspath(name_or_path)))
    if path.is_file():
        return path
    bundled = {model.stem: model for model in BUNDLED.glob("*.onnx")}
    if str(name_or_path) in bundled:
        return bundled[str(name_or_path)]
    problem = "is a folder, not a model file" if path.is_dir() else "does not exist"
    raise UserError(
        "the model {} {}. Give a file, or a bundled model: {}".format(
            path, problem, ", ".join(sorted(bundled))
        )
    )


def load_model(name_or_path: ModelName) -> Tuple[onnx.ModelProto, ModelInfo]:
    """Read one of our ONNX files. Weights stored as FP16 to save space come back as FP32."""
    path = find_model(name_or_path)
    if path.suffix.lower() in (".pt", ".pth", ".safetensors"):
        raise UserError("{} is a checkpoint. {}".format(path, _export_advice(path)))
    if path.suffix.lower() in ENGINE_SUFFIXES:
        raise UserError(
            "{} is a TensorRT engine, and this needs the ONNX file that it came from".format(path)
        )
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.node:
        raise UserError("{} is not an ONNX model, or was cut short: copy or export it again".format(path))
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if METADATA_KEY not in metadata:
        raise UserError("{} was not exported by yolov7sd. {}".format(path, _export_advice(path)))
    info = ModelInfo.from_json(metadata[METADATA_KEY])
    _check_interface(path, model.graph, info)
    _widen_weights(model.graph)
    return model, info


def _export_advice(path: Path) -> str:
    return "Convert it on a workstation with: yolov7sd export {}".format(shlex.quote(str(path)))


def _check_interface(path: Path, graph: onnx.GraphProto, info: ModelInfo) -> None:
    if any(tensor.data_location == TensorProto.EXTERNAL for tensor in graph.initializer):
        raise UserError("{} keeps its weights in another file, and must hold them itself".format(path))
    inputs, outputs = [value.name for value in graph.input], [value.name for value in graph.output]
    if INPUT_NAME not in inputs or sorted(outputs) != sorted(info.output_names):
        raise UserError(
            "{} maps {} to {}, but its metadata calls for {} to {}. {}".format(
                path, inputs[:1], outputs, [INPUT_NAME], list(info.output_names), _export_advice(path)
            )
        )
    channels = {value.name: value.type.tensor_type.shape.dim[1:2] for value in graph.output}
    if len(info.anchors) != len(info.strides) or not info.class_names:
        raise UserError("{} is damaged: its metadata lacks anchors or classes. Export it again".format(path))
    for name, anchors in zip(info.output_names, info.anchors):
        needed = len(anchors) * (BOX_FIELDS + len(info.class_names))
        if any(dim.dim_value not in (0, needed) for dim in channels[name]):
            message = "{} is damaged: its metadata calls for {} channels in {}. Export it again"
            raise UserError(message.format(path, needed, name))


def _widen_weights(graph: onnx.GraphProto) -> None:
    halves = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT16}
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if node.op_type != "Cast" or node.input[0] not in halves:
            continue
        if any(attribute.name == "to" and attribute.i == TensorProto.FLOAT for attribute in node.attribute):
            values = numpy_helper.to_array(halves[node.input[0]]).astype(np.float32)
            graph.initializer.append(numpy_helper.from_array(values, node.output[0]))
            del graph.node[index]
    remove_unused(graph)
