"""AP50 of each model in FP32, FP16 and INT8, as a Markdown table. Fails if one is over its limit.

Calibration runs with its defaults on a dataset's train pictures, without their labels, so the val pictures
that are scored here play no part in it.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from calibration.calibrate import calibrate
from calibration.settings import Settings
from edge.command import run_command
from edge.errors import UserError
from edge.model_file import BUNDLED, find_model
from evaluation.datasets import Dataset, load_dataset
from evaluation.scoring import score_model

FP16_LIMIT = 0.2  # points of AP50
DATASET_FOLDERS = {"voc": "voc2007"}  # otherwise a model's dataset has the model's name
COLUMNS = [
    "Model",
    "Val pictures",
    "FP32",
    "FP16",
    "INT8",
    "Estimated loss",
    "Multiply-adds in INT8",
    "Ranges",
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", metavar="MODEL", help="default: every bundled model")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument(
        "--datasets", type=Path, metavar="DIR", help="a folder that holds airplanes/ and voc2007/"
    )
    where.add_argument("--data", type=Path, metavar="D", help="one dataset for all the models")


def measure(model: Path, dataset: Dataset) -> tuple[list[str], bool]:
    """The model's row, and whether it is within the limits."""
    with tempfile.TemporaryDirectory() as folder:
        pictures = Path(folder, "pictures")
        pictures.mkdir()
        for number, sample in enumerate(dataset.train):
            (pictures / f"{number}{sample.path.suffix}").symlink_to(sample.path)
        report = calibrate(model, Path(folder, "int8.onnx"), pictures)
        fp32, fp16, int8 = (
            score_model(path, dataset.val, dataset.class_names, precision=precision).ap50
            for path, precision in ((model, "fp32"), (model, "fp16"), (report.model_path, "int8"))
        )
    row = [f"`{model.stem}`", str(len(dataset.val)), f"{fp32:.2f}"]
    row += [f"{ap50:.2f} ({ap50 - fp32:+.2f})" for ap50 in (fp16, int8)]
    row += [f"{report.loss:.2f}", f"{report.int8_share:.1%}", report.method]
    return row, fp32 - fp16 <= FP16_LIMIT and fp32 - int8 <= Settings().max_loss


def run(args: argparse.Namespace) -> int:
    models = [find_model(name) for name in args.models] or sorted(BUNDLED.glob("*.onnx"))
    rows, over = [COLUMNS, ["---"] * len(COLUMNS)], []
    for model in models:
        location = args.data or args.datasets / DATASET_FOLDERS.get(model.stem, model.stem)
        row, within = measure(model, load_dataset(location))
        rows.append(row)
        if not within:
            over.append(model.stem)
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
    if over:
        raise UserError(f"over the limit for FP16 or INT8: {', '.join(over)}")
    return 0


if __name__ == "__main__":
    sys.exit(run_command(sys.modules[__name__], "benchmarks/precision.py"))
