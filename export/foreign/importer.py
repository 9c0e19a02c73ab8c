"""Cuts an ONNX graph off at its prediction maps, and checks the network that results against it."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from edge.letterbox import MAX_NETWORK_SIDE
from edge.model_info import BOX_FIELDS, METADATA_KEY, ModelInfo
from export.decoded import FIELDS_LAST, decode_level
from export.foreign.body import read_body
from export.foreign.graph import Graph, attributes
from export.verify import TOLERANCE, largest_difference, probe_image, run_network
from networks.errors import NetworkError, brief
from networks.network import Network
from networks.upstream.assembler import Unsupported, usual_size

log = logging.getLogger("yolov7sd")

FREE_SIDE = 256  # tried where the graph leaves its size free; a multiple of every stride
BOX_TOLERANCE = 0.1  # pixels


def from_onnx(path: Path, anchors_wh: np.ndarray | None = None) -> Network:
    """`anchors_wh`, [n, 2] in pixels from the finest level on, serves a file that has none."""
    try:
        return _import(Graph(path), anchors_wh)
    except Unsupported as error:
        raise NetworkError(f"it uses {error}, which yolov7sd does not support") from error
    except NetworkError:
        raise
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise NetworkError(f"it is damaged, or not a YOLOv7 export ({brief(error)})") from error


def _import(graph: Graph, anchors_wh: np.ndarray | None) -> Network:
    _refuse_known_strangers(graph)
    info = ModelInfo.from_json(graph.metadata[METADATA_KEY]) if METADATA_KEY in graph.metadata else None
    heads = _find_heads(graph)
    maps = list(heads or (info.output_names if info else ()))
    if not maps:
        raise NetworkError("it has no YOLOv7 detection head: export a detector with upstream's export.py")
    height, width = graph.input_shape[2:]
    if max(height, width) > MAX_NETWORK_SIDE:
        raise NetworkError(f"its input is {width}x{height}, and a side can be {MAX_NETWORK_SIDE} at most")
    image = probe_image((width or FREE_SIDE, height or FREE_SIDE))
    wanted = [level[:1] for level in graph.run(maps, image)]
    if [level.shape for level in wanted[::2]] == [level.shape for level in wanted[1::2]]:
        maps, wanted = maps[::2], wanted[::2]  # early exports follow each level with its auxiliary twin
    net, outputs = read_body(graph, maps, image)
    finest_first = sorted(range(len(maps)), key=lambda level: -wanted[level].shape[2])

    if info:
        network = net.network(outputs, torch.tensor(info.anchors), info.class_names)
        network.architecture, network.trained_size = info.architecture, info.trained_size
    else:
        strides = [image.shape[2] // level.shape[2] for level in wanted]
        per_level, *_, fields = graph.run([heads[maps[0]]], image)[0].shape[1:]
        decoded = _find_decoded(graph, maps)
        if decoded:
            if not (height and width):
                width, height = _baked_size(graph, decoded, image, min(strides))
            anchors = _measure_anchors(graph, decoded, maps, per_level, (width, height))
        else:
            anchors = _given_anchors(anchors_wh, sorted(strides), per_level)[np.argsort(finest_first)]
        names = [str(number) for number in range(fields - BOX_FIELDS)]
        network = net.network(outputs, torch.from_numpy(anchors), names)
        network.trained_size = max(height, width) or usual_size(strides)

    difference = largest_difference(run_network(network, image), [wanted[level] for level in finest_first])
    if difference > TOLERANCE:
        raise NetworkError(f"its layers could not be reproduced: the outputs differ by {difference:.2g}")
    return network


def _refuse_known_strangers(graph: Graph) -> None:
    operators = {node.op_type for node in graph.nodes}
    if "Conv" not in operators and any(operator.startswith("Random") for operator in operators):
        raise NetworkError(
            "it holds no network, only random numbers. Upstream's `export.py --end2end` writes such a graph "
            "on recent torch, and reports success: convert the .pt file instead"
        )
    if "DequantizeLinear" in operators:
        raise NetworkError("it is quantized: use the float model that it was made from")
    if graph.metadata.get("author") == "Ultralytics":
        raise NetworkError(
            "it is an Ultralytics model (YOLOv8, YOLO11 or a relative), and only YOLOv7 is supported"
        )
    if {"stride", "names"} <= graph.metadata.keys():
        raise NetworkError("it was written by YOLOv5's exporter, and only YOLOv7 is supported")


def _find_heads(graph: Graph) -> dict[str, str]:
    """Each prediction map's name, and that of its form as [batch, anchors, rows, columns, fields]."""
    heads = {}
    for node in graph.nodes:
        if node.op_type == "Transpose" and attributes(node).get("perm") == FIELDS_LAST:
            reshape = graph.producer[node.input[0]]
            if reshape.op_type == "Reshape" and graph.producer[reshape.input[0]].op_type in ("Conv", "Mul"):
                heads[reshape.input[0]] = node.output[0]
    return heads


def _find_decoded(graph: Graph, maps: Sequence[str]) -> str | None:
    """The [batch, N, fields] tensor, which is where the levels first meet. Any NMS comes after it."""
    levels = {name: {name} for name in maps}
    for node in graph.nodes:
        if graph.live.intersection(node.output):
            reached = set().union(*(levels.get(name, ()) for name in node.input))
            if node.op_type == "Concat" and len(reached) == len(node.input) == len(maps):
                return node.output[0]
            levels |= dict.fromkeys(node.output, reached) if reached else {}
    return None


def _baked_size(graph: Graph, decoded: str, image: np.ndarray, finest_stride: int) -> tuple[int, int]:
    """`--grid --dynamic` declares a free size, but its grid is a constant that fits only one."""
    constants = graph.constants(graph.upstream_of([decoded]), image).values()
    rows, columns = max((values.shape[2:4] for values in constants if values.ndim == 5), default=(1, 1))
    return (columns * finest_stride, rows * finest_stride) if rows * columns > 1 else (FREE_SIDE, FREE_SIDE)


def _measure_anchors(
    graph: Graph, decoded: str, maps: Sequence[str], per_level: int, size_wh: tuple[int, int]
) -> np.ndarray:
    """[levels, anchors, 2], from what the graph's decode does to its logits, however it is written."""
    rows, *levels = (tensor[:1] for tensor in graph.run([decoded, *maps], probe_image(size_wh)))
    ends = np.cumsum([per_level * level[0, 0].size for level in levels])
    anchors = []
    for logits, level_rows in zip(levels, np.split(rows[0], ends[:-1]), strict=True):
        wanted = decode_level(logits, size_wh[1] // logits.shape[2], np.ones((per_level, 2)))
        found = level_rows.astype(np.float64).reshape(wanted.shape)
        anchors.append((found[..., 2:4].sum(1) / wanted[..., 2:4].sum(1)).round(4))
        wanted[..., 2:4] *= anchors[-1][:, None]
        errors = np.abs(found - wanted)
        if errors[..., :4].max() > BOX_TOLERANCE or errors[..., 4:].max() > TOLERANCE:
            raise NetworkError("it does not decode its boxes as YOLOv7 does: convert the .pt file instead")
    return np.stack(anchors)


def _given_anchors(anchors_wh: np.ndarray | None, strides: Sequence[int], per_level: int) -> np.ndarray:
    count = len(strides) * per_level
    if anchors_wh is None:
        raise NetworkError(
            "it was exported without --grid, so it has no anchors, and a guess would give wrong boxes. "
            "Convert the .pt file instead, or run `yolov7sd export` with --anchors and its "
            f"{count} w,h pairs in pixels"
        )
    if len(anchors_wh) != count:
        raise NetworkError(
            f"it needs {count} anchors, {per_level} for each of {len(strides)} levels, "
            f"and --anchors gives {len(anchors_wh)}"
        )
    anchors = anchors_wh.reshape(len(strides), per_level, 2)
    if anchors[0].prod(1).sum() > anchors[-1].prod(1).sum():
        raise NetworkError("--anchors must start with the smallest, which belong to the finest level")
    if anchors.max() < strides[-1]:
        log.warning("warning: the anchors are tiny. They must be in pixels (`anchor_grid`), not in cells")
    return anchors
