"""Wall time of every verb, launch included, on a small and a large input. Cost should follow the work."""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.overheads import write_video
from benchmarks.timing import machine, print_table
from edge.command import run_command
from edge.errors import UserError
from evaluation.datasets import Dataset, load_dataset
from networks.architectures import build_network
from networks.checkpoint import save_checkpoint

YOLOV7SD = Path(__file__).parents[1] / "yolov7sd.py"
EVERY_OUTPUT = "--output out.jsonl --output out.mp4 --output pictures/ --output web --heartbeat beat"

# title: arguments. They run in order, in a folder that `prepare` has filled.
CASES = {
    "`--help`": "--help",
    "`train --help`": "train --help",
    "`doctor`": "doctor",
    "`run`, one picture": "run --source images-1 --output -",
    "`run`, 1,000 pictures": "run --source images-1000 --output -",
    "`run`, 10,000 pictures": "run --source images-10000 --output -",
    "`run`, 300 frames of 720p": "run --source 720p.mp4 --output -",
    "the same, four at once": "run" + " --source 720p.mp4" * 4 + " --output -",
    "the same, crowded (`--conf 0.001`)": "run --source 720p.mp4 --conf 0.001 --output -",
    "the same, with video, pictures, JSON and the page": f"run --source 720p.mp4 {EVERY_OUTPUT}",
    "`run`, 300 frames of portrait 1080p": "run --source portrait.mp4 --output -",
    "`run`, 100 frames of 4K": "run --source 4k.mp4 --output -",
    "`bench --seconds 1`": "bench --source 720p.mp4 --seconds 1",
    "`export`, `sd`": "export voc --out sd.onnx",
    "`export`, full YOLOv7 with 80 classes": "export yolov7.safetensors --out yolov7.onnx",
    "`eval`, 100 pictures": "eval voc --data set-100",
    "`eval`, 1,000 pictures": "eval voc --data set-1000",
    "`calibrate`, a folder of 100": "calibrate voc --images images-100 --out a.onnx",
    "`calibrate`, a folder of 10,000": "calibrate voc --images images-10000 --out b.onnx",
    "`train`, one epoch of 100 pictures": "train --data set-100 --epochs 1 --out run-100",
    "`train`, one epoch of 1,000 pictures": "train --data set-1000 --epochs 1 --out run-1000",
    "`prune`, tiny, and an epoch of 100": "prune tiny.safetensors --data set-100 --epochs 1 --out pruned",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--video", required=True)
    parser.add_argument("--data", required=True, help="a VOC dataset")
    parser.add_argument("--only", default="", help="run the cases whose arguments hold this text")


def link_dataset(dataset: Dataset, root: Path, count: int) -> None:
    """`count` train and `count` val pictures, with YOLO labels."""
    for split, samples in (("train", dataset.train), ("val", dataset.val)):
        (root / split).mkdir(parents=True)
        for number in range(count):
            sample = samples[number % len(samples)]
            (root / split / f"{number}{sample.path.suffix}").symlink_to(sample.path)
            rows = [
                f"{class_id} {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}\n"
                for class_id, (x1, y1, x2, y2) in zip(sample.class_ids, sample.boxes, strict=True)
            ]
            (root / split / f"{number}.txt").write_text("".join(rows))
    (root / "classes.txt").write_text("\n".join(dataset.class_names), encoding="utf-8")


def prepare(folder: Path, video: str, dataset: Dataset) -> None:
    for name, size_wh, frames in (
        ("720p", (1280, 720), 300),
        ("portrait", (1080, 1920), 300),
        ("4k", (3840, 2160), 100),
    ):
        write_video(video, folder / f"{name}.mp4", size_wh, frames)
    for count in (1, 100, 1000, 10000):
        (folder / f"images-{count}").mkdir()
        for number in range(count):
            path = dataset.train[number % len(dataset.train)].path
            (folder / f"images-{count}" / f"{number}{path.suffix}").symlink_to(path)
    for count in (100, 1000):
        link_dataset(dataset, folder / f"set-{count}", count)
    save_checkpoint(
        build_network("yolov7", [str(index) for index in range(80)], 640), folder / "yolov7.safetensors"
    )
    save_checkpoint(build_network("yolov7-tiny", dataset.class_names), folder / "tiny.safetensors")


def run(args: argparse.Namespace) -> int:
    print(f"{machine()}. One run each.\n")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder), args.video, load_dataset(args.data))
        for title, arguments in CASES.items():
            if args.only not in arguments:
                continue
            started = time.perf_counter()
            done = subprocess.run(
                [sys.executable, YOLOV7SD, *shlex.split(arguments)], cwd=folder, capture_output=True
            )
            if done.returncode and arguments != "doctor":  # its status tells of the machine
                raise UserError(f"`{arguments}` failed: {done.stderr.decode()}")
            rows.append([title, f"{time.perf_counter() - started:.2f}"])
            print(*rows[-1], file=sys.stderr)
    print_table(["Command", "Seconds"], rows)
    return 0


if __name__ == "__main__":
    sys.exit(run_command(sys.modules[__name__], "benchmarks.verbs"))
