"""Train a detector, from scratch or from other weights. Writes OUT/best.safetensors and a report."""

import argparse

from training.options import add_schedule_arguments, positive, train_as_asked, weights_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_schedule_arguments(parser)
    parser.add_argument("--arch", help="sd (default), shufflenet, yolov7-tiny, yolov7, yolov7-x, -w6 or -e6e")
    parser.add_argument("--width", type=positive(float), help="scale every layer's channels (default 1)")
    parser.add_argument(
        "--weights",
        type=weights_name,
        help="start from a checkpoint, an upstream .pt file, or a bundled model (voc, airplanes)",
    )
    parser.add_argument("--loss", choices=["ciou", "paper"], help="the box loss (default ciou)")
    parser.add_argument(
        "--teacher", help="also learn a DINOv2 model's features: facebook/dinov2-small, or a local folder"
    )
    parser.add_argument(
        "--robust",
        action="store_true",
        help="for scenes unlike the training pictures: paste objects on other backgrounds. Needs --teacher",
    )
    parser.add_argument(
        "--start-size", type=positive(int), help="save time by growing from this size to --size"
    )
    parser.add_argument(
        "--resume", action="store_true", help="go on with the run in --out, with its settings"
    )


def run(args: argparse.Namespace) -> int:
    return train_as_asked(args)
