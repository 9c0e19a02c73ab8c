"""Build a TensorRT engine for this machine, check it against ONNX Runtime, and cache it.

`run` does this by itself on first use. Build ahead with the --size, --precision and --source that you will
run with. The engine's path is printed.
"""

import argparse
import ctypes
import os
from pathlib import Path

from edge.detector_options import add_engine_arguments
from edge.run_options import add_picture_arguments, source_settings
from edge.sources.source import Request


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file, or a bundled model's name")
    add_engine_arguments(parser)
    parser.add_argument(
        "--source",
        metavar="S",
        help="a camera, stream or video whose shape the network should take, as in `run` (default: a square)",
    )
    add_picture_arguments(parser)
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="also write the engine here, with FILE.json beside it"
    )


def run(args: argparse.Namespace) -> int:
    from edge.engines.build import build_engine
    from edge.sources.intake import picture_size

    standard_output = os.dup(1)
    os.dup2(2, 1)  # NVIDIA's camera and codec plugins print where the path is to go
    try:
        frame_wh = None if args.source is None else picture_size(Request(args.source, source_settings(args)))
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(standard_output, 1)
        os.close(standard_output)
    print(build_engine(args.model, args.precision, args.size, frame_wh, args.out))
    return 0
