"""Make an INT8 model and a TensorRT calibration cache from sample pictures, and measure what INT8 loses.
It needs no GPU."""

import argparse
import dataclasses
from pathlib import Path

from calibration.settings import METHODS, Settings
from edge.detector_options import parse_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an exported .onnx file, or a bundled model's name")
    parser.add_argument("--images", metavar="DIR", help="a folder of pictures, a video or a dataset")
    parser.add_argument(
        "--data",
        metavar="D",
        help="a labelled dataset: AP is measured on its val pictures, and without --images "
        "the ranges come from its train pictures",
    )
    parser.add_argument(
        "--out", type=Path, required=True, help="the .onnx file to write; the .cache goes beside it"
    )
    parser.add_argument(
        "--size",
        type=parse_size,
        metavar="N|WxH",
        help="the size that the model will run at (default: the size it was trained at)",
    )
    ranges = parser.add_argument_group("ranges")
    ranges.add_argument(
        "--method",
        type=str.lower,
        choices=METHODS,
        help="auto tries the others and takes the one that agrees best with the float model "
        "(default: %(default)s)",
    )
    ranges.add_argument(
        "--percentile",
        type=float,
        metavar="P",
        help="the percentage of values left unclipped (default: the better of 99.99 and 99.999)",
    )
    ranges.add_argument(
        "--count", type=int, metavar="N", help="pictures to take ranges from (default: %(default)s)"
    )
    ranges.add_argument(
        "--tensorrt",
        metavar="VERSION",
        help="the TensorRT that will read the .cache; the model suits any (default: %(default)s)",
    )
    limits = parser.add_argument_group("limits")
    limits.add_argument(
        "--max-loss", type=float, metavar="POINTS", help="of AP50 that INT8 may lose (default: %(default)s)"
    )
    limits.add_argument(
        "--min-int8",
        type=float,
        metavar="PERCENT",
        help="of multiply-adds that must stay in INT8 (default: %(default)g)",
    )
    parser.set_defaults(**dataclasses.asdict(Settings()))


def run(args: argparse.Namespace) -> int:
    from calibration.calibrate import calibrate

    settings = Settings(**{field.name: getattr(args, field.name) for field in dataclasses.fields(Settings)})
    print(calibrate(args.model, args.out, args.images, args.data, args.size, settings).summary())
    return 0
