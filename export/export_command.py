"""Turn a checkpoint or a YOLOv7 ONNX file into a model that is checked against it, and on into an engine."""

import argparse
import logging
from pathlib import Path

from edge.detector_options import PRECISIONS, parse_size
from edge.errors import UserError

log = logging.getLogger("yolov7sd")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "weights", metavar="WEIGHTS", help="a .safetensors, .pt or .onnx file, or the name of a bundled model"
    )
    parser.add_argument("--out", type=Path, help="the .onnx file to write (default: beside WEIGHTS)")
    parser.add_argument(
        "--names", help="class names: a,b,c, or a dataset's .yaml, or a .txt with one on each line"
    )
    parser.add_argument(
        "--anchors",
        help="for an ONNX file made without --grid: w,h pairs in pixels, or a stock model's name",
    )
    parser.add_argument(
        "--size",
        type=parse_size,
        metavar="N|WxH",
        help="the size to run at by default, and that of --decoded and --engine (default: the model's own)",
    )
    parser.add_argument(
        "--half-weights", action="store_true", help="store weights as FP16, for half the size"
    )
    parser.add_argument(
        "--engine",
        type=str.lower,
        choices=PRECISIONS,
        help="also build a TensorRT engine for this machine's GPU",
    )
    parser.add_argument(
        "--images", metavar="DIR", help="sample pictures, a video or a dataset: also write an INT8 model"
    )
    parser.add_argument(
        "--decoded",
        action="store_true",
        help="write a fixed-size graph with one [1, N, 5 + classes] output, for DeepStream, Triton or OpenCV",
    )


def run(args: argparse.Namespace) -> int:
    _check_options(args)

    from calibration.calibrate import calibrate
    from edge.engines.build import build_engine
    from edge.letterbox import network_shape
    from export.destinations import model_destination, refuse_overwriting
    from export.exporter import export_decoded, export_network
    from export.options import parse_anchors, parse_names
    from export.weights import find_weights, load_weights

    source = find_weights(args.weights)
    out = model_destination(source, args.out, args.decoded)
    quantized, engine = out.with_suffix(".int8.onnx"), out.with_suffix(".engine")
    for companion in (quantized, engine):
        refuse_overwriting(source, companion)
    names = None if args.names is None else parse_names(args.names)
    network = load_weights(source, names, None if args.anchors is None else parse_anchors(args.anchors))
    size_wh = network_shape(network.trained_size if args.size is None else args.size, max(network.strides))
    network.trained_size = max(size_wh)
    if names is None and network.class_names == [str(number) for number in range(len(network.class_names))]:
        log.warning("warning: %s does not name its classes, so they are numbered: see --names", source)

    if args.decoded:
        export_decoded(network, out, size_wh)
        log.info("wrote %s, for an input of %dx%d", out, *size_wh)
        return 0
    export_network(network, out, half_weights=args.half_weights)
    log.info("wrote %s, which runs at --size %d by default", out, network.trained_size)
    if args.images is not None:
        print(calibrate(out, quantized, args.images, size=args.size).summary())
    if args.engine:
        build_engine(quantized if args.engine == "int8" else out, args.engine, size_wh, out=engine)
        log.info("wrote %s", engine)
    return 0


def _check_options(args: argparse.Namespace) -> None:
    """Refuse now what would otherwise fail after the slow part."""
    from calibration.sources import find_sources
    from edge.cuda.stack import require_gpu

    if args.decoded and (args.engine or args.images or args.half_weights):
        raise UserError("--decoded is for other programs, and takes no --engine, --images or --half-weights")
    if args.images is not None:
        find_sources(args.images)
    elif args.engine == "int8":
        raise UserError("--engine int8 needs sample pictures to calibrate on: add --images DIR")
    if args.engine:
        require_gpu()
