"""Remove a YOLOv7 network's least useful channels, then fine-tune it. Writes OUT/best.safetensors."""

import argparse

from training.options import add_schedule_arguments, train_as_asked, weights_name

DEFAULT_OPERATIONS = 0.3
DEFAULT_EPOCHS = 15


def share(text: str) -> float:
    value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 < value < 1:
        raise argparse.ArgumentTypeError(f"expected a share such as 0.3 or 30%, not {text}")
    return value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "weights", type=weights_name, metavar="WEIGHTS", help="a checkpoint or an upstream .pt file"
    )
    parser.add_argument(
        "--operations",
        type=share,
        help=f"the share of multiply-adds to keep (default {DEFAULT_OPERATIONS})",
    )
    add_schedule_arguments(parser, epochs=DEFAULT_EPOCHS)
    parser.add_argument("--resume", action="store_true", help="go on with the fine-tuning in --out")


def run(args: argparse.Namespace) -> int:
    return train_as_asked(args, epochs=DEFAULT_EPOCHS, operations=DEFAULT_OPERATIONS)
