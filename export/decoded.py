"""Adds box decoding to a model, for programs that expect the usual [1, N, 5 + classes] output."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper

from edge.graph_edits import with_input_size
from edge.model_info import BOX_FIELDS, ModelInfo
from export.onnx_graph import GraphWriter

OUTPUT_NAME = "output"
FIELDS_LAST = [0, 1, 3, 4, 2]  # from [batch, anchors, fields, rows, columns]


def with_decode(model: onnx.ModelProto, info: ModelInfo, size_wh: tuple[int, int]) -> onnx.ModelProto:
    """`model` at a fixed size, with one output that `decode_rows` describes."""
    model, writer = with_input_size(model, size_wh), GraphWriter()
    fields = BOX_FIELDS + len(info.class_names)

    def apply(kind: str, source: str, result: str, *operands: np.ndarray) -> str:
        constants = [
            writer.constant(
                f"{result}.operand{index}", values.astype(np.float32 if values.dtype == float else np.int64)
            )
            for index, values in enumerate(operands)
        ]
        return writer.operator(kind, [source, *constants], result)

    levels, priors = [], []
    for name, stride, anchors in zip(info.output_names, info.strides, info.anchors, strict=True):
        cells = size_wh[1] // stride, size_wh[0] // stride
        corners = _cell_corners(stride, *cells)
        grouped = apply("Reshape", name, f"{name}.grouped", np.array([1, len(anchors), fields, *cells]))
        by_cell = writer.operator("Transpose", [grouped], f"{name}.by_cell", perm=FIELDS_LAST)
        levels.append(apply("Reshape", by_cell, f"{name}.rows", np.array([1, -1, fields])))
        priors += [[x, y, 2 * stride, 2 * stride, 4 * w, 4 * h] for w, h in anchors for x, y in corners]
    corner, reach, largest = np.split(np.array([priors], float), 3, axis=2)
    rows = apply("Sigmoid", writer.operator("Concat", levels, "decode.logits", axis=1), "decode.rows")

    def columns(name: str, start: int, end: int) -> str:
        return apply("Slice", rows, f"decode.{name}", *np.array([[start], [end], [2]]))

    centres = apply(
        "Add", apply("Mul", columns("xy", 0, 2), "decode.offsets", reach), "decode.centres", corner
    )
    stretch = writer.operator("Mul", [columns("wh", 2, 4)] * 2, "decode.stretch")
    parts = [centres, apply("Mul", stretch, "decode.sizes", largest)]
    if len(info.class_names) > 1:
        parts.append(columns("scores", 4, fields))
    else:
        parts += [
            columns("scores", 4, 5),
            writer.constant("decode.one", np.ones((1, len(priors), 1), np.float32)),
        ]
    writer.operator("Concat", parts, OUTPUT_NAME, axis=2)

    model.graph.node.extend(writer.nodes)
    model.graph.initializer.extend(writer.constants)
    del model.graph.output[:]
    model.graph.output.append(
        helper.make_tensor_value_info(OUTPUT_NAME, TensorProto.FLOAT, [1, len(priors), fields])
    )
    return model


def decode_rows(maps: Sequence[np.ndarray], info: ModelInfo) -> np.ndarray:
    """[1, N, 5 + classes]: cx, cy, w, h in input pixels, objectness, then each class's probability.

    Rows run level, anchor, row, column. A lone class's output is never trained, and readers multiply it
    into the score, so it is given as 1.
    """
    levels = zip(maps, info.strides, np.array(info.anchors), strict=True)
    rows = np.concatenate([np.concatenate(decode_level(*level)) for level in levels])
    if len(info.class_names) == 1:
        rows[:, BOX_FIELDS] = 1
    return rows[None]


def decode_level(logits: np.ndarray, stride: int, anchors_wh: np.ndarray) -> np.ndarray:
    """One raw map as float64 [anchors, cells, 5 + classes], with boxes in pixels."""
    rows, columns = logits.shape[2:]
    by_cell = logits.reshape(len(anchors_wh), -1, rows * columns).transpose(0, 2, 1)
    level = (1 + np.tanh(by_cell.astype(np.float64) / 2)) / 2
    level[..., :2] = 2 * stride * level[..., :2] + _cell_corners(stride, rows, columns)
    level[..., 2:4] = np.square(2 * level[..., 2:4]) * anchors_wh[:, None]
    return level


def _cell_corners(stride: int, rows: int, columns: int) -> np.ndarray:
    """[cells, 2]: the lowest centre (x, y), in pixels, that each cell can predict."""
    cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1)
    return (cells.reshape(-1, 2) - 0.5) * stride
