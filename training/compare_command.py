"""Train YOLOv7-SD, a plain ShuffleNetV2 and a baseline on one schedule, prune and quantize, and tabulate
accuracy against speed. Run the same command again to go on after a stop."""

import argparse

from edge.errors import UserError
from training.options import add_schedule_arguments, given_settings, positive
from training.settings import Settings

DEFAULT_EPOCHS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_schedule_arguments(parser, epochs=DEFAULT_EPOCHS)
    parser.add_argument(
        "--baseline",
        choices=["yolov7-tiny", "yolov7", "yolov7-x"],
        default="yolov7-tiny",
        help="the paper's is yolov7, which wants a GPU (default %(default)s)",
    )
    parser.add_argument("--width", type=positive(float), help="scale every network's channels (default 1)")
    parser.add_argument(
        "--subset", metavar="GLOB", help="also give AP50 on val pictures with such a file name"
    )


def run(args: argparse.Namespace) -> int:
    from training.compare import compare

    if args.data is None:
        raise UserError("--data is required")
    args.epochs = args.epochs or DEFAULT_EPOCHS
    settings = Settings(**given_settings(args))
    print(compare(settings, args.baseline, args.out, args.subset), end="")
    return 0
