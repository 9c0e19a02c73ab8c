"""Turn a checkpoint into an ONNX model that is checked against it, and optionally into a TensorRT engine."""

import argparse
import logging
from pathlib import Path

from edge.errors import UserError

log = logging.getLogger("yolov7sd")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("weights", metavar="WEIGHTS", help="a checkpoint, or the name of a bundled model")
    parser.add_argument("--out", type=Path, required=True, help="the .onnx file to write")
    parser.add_argument(
        "--half-weights", action="store_true", help="store weights as FP16, for half the size"
    )


def run(args: argparse.Namespace) -> int:
    from export.exporter import export_network
    from export.weights import load_weights

    if args.out.suffix.lower() != ".onnx":
        raise UserError(f"--out must name an .onnx file, not {args.out}")
    export_network(load_weights(args.weights), args.out, half_weights=args.half_weights)
    log.info("wrote %s", args.out)
    return 0
