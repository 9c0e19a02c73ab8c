"""The command-line options that `train`, `prune` and `compare` share."""

import argparse
import math
import os
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from edge.errors import UserError
from training.settings import ROBUST, Settings


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = kind(text)
        if not 0 < value < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is not above zero")
        return value

    return number


def weights_name(text: str) -> str:
    """A bundled model's name, or a path that holds from any working folder."""
    return os.path.abspath(text) if os.path.isfile(text) else text


def add_schedule_arguments(parser: argparse.ArgumentParser, *, epochs: int = Settings.epochs) -> None:
    """Options that are left out stay None, so that a resumed run can tell them from its own settings."""
    parser.add_argument("--data", type=os.path.abspath, help="a data.yaml, or a YOLO, VOC or COCO folder")
    parser.add_argument("--out", type=Path, required=True, help="the folder for this run's results")
    count = positive(int)
    parser.add_argument("--epochs", type=count, help=f"passes over the pictures (default {epochs})")
    parser.add_argument(
        "--size", type=count, help="pixels on a side (default: the weights' own size, or 320)"
    )
    parser.add_argument("--batch-size", type=count, help=f"for each process (default {Settings.batch_size})")
    parser.add_argument(
        "--learning-rate", type=positive(float), help=f"peak (default {Settings.learning_rate})"
    )
    parser.add_argument("--seed", type=lambda text: abs(int(text)), help=f"default {Settings.seed}")


def given_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The Settings fields that the user gave."""
    given = {field.name: getattr(args, field.name, None) for field in fields(Settings)}
    recipe = ROBUST if getattr(args, "robust", False) else {}
    return recipe | {name: value for name, value in given.items() if value is not None}


def train_as_asked(args: argparse.Namespace, **defaults: Any) -> int:
    from training.run_folder import RunFolder
    from training.trainer import train

    folder, given = RunFolder(args.out), given_settings(args)
    if args.resume and folder.settings_file.exists():
        settings = replace(folder.read_settings(), **given)
    elif args.data is None:
        raise UserError(f"there is no run to resume in {args.out}" if args.resume else "--data is required")
    else:
        settings = Settings(**defaults | given)
    train(settings, args.out, args.resume)
    return 0
