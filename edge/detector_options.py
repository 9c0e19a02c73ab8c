"""The command-line options that shape a Detector, shared by every verb that makes one."""

import argparse
import re
from typing import Any, Dict, Tuple, Union

PRECISIONS = ("fp32", "fp16", "int8")
BACKENDS = ("auto", "tensorrt", "onnxruntime")


def parse_size(text: str) -> Union[int, Tuple[int, int]]:
    """`640` is the longer side; `640x384` is an exact width and height."""
    match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX\u00d7]\s*(\d{1,9})\s*)?", text)
    if not match:
        raise argparse.ArgumentTypeError("expected a size such as 640 or 640x384, not {!r}".format(text))
    return (int(match.group(1)), int(match.group(2))) if match.group(2) else int(match.group(1))


def add_engine_arguments(parser: "argparse._ActionsContainer") -> None:
    """The options that an engine is built for."""
    parser.add_argument(
        "--size",
        type=parse_size,
        metavar="N|WxH",
        help="the network's longer side, or its exact width and height (default: the size it was trained at)",
    )
    parser.add_argument(
        "--precision",
        type=str.lower,
        choices=PRECISIONS,
        help="default: int8 for a calibrated model, otherwise fp16 on TensorRT and fp32 on ONNX Runtime",
    )


def add_detector_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("detector")
    add_engine_arguments(group)
    group.add_argument(
        "--conf", type=float, default=0.25, help="keep scores above this (default: %(default)s)"
    )
    group.add_argument(
        "--iou",
        type=float,
        default=0.45,
        help="drop a box that overlaps a better one of its class by more than this (default: %(default)s)",
    )
    group.add_argument(
        "--max-det", type=int, default=300, metavar="N", help="most boxes a frame (default: %(default)s)"
    )
    group.add_argument(
        "--backend",
        type=str.lower,
        choices=BACKENDS,
        default="auto",
        help="auto takes TensorRT where it works, and ONNX Runtime elsewhere (default: %(default)s)",
    )


def detector_settings(args: argparse.Namespace) -> Dict[str, Any]:
    """Keyword arguments for Detector."""
    return {name: getattr(args, name) for name in ("size", "conf", "iou", "max_det", "precision", "backend")}
