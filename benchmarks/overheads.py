"""What surrounds the network on a CPU: decode and NMS, start-up, memory, and `Detector.detect` by picture."""

import argparse
import itertools
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.timing import Figure, alternate, machine, per_second, print_table
from edge.command import run_command
from edge.decode import Decoder
from edge.detector import Detector
from edge.letterbox import fit
from edge.sources.intake import read_frames
from edge.synthetic import model_info

RUN_CAMERA = Path(__file__).parents[1] / "edge" / "run_camera.py"
NETWORK_WH = (640, 384)
CLASSES = 80


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--video", required=True)
    parser.add_argument("--model", default="voc")
    parser.add_argument("--rounds", type=int, default=5)


def scene_maps(decoder: Decoder, objects: int) -> list[np.ndarray]:
    """Logits like a trained network's: a faint background, and nine confident slots around each object."""
    rng = np.random.default_rng(0)
    maps = [rng.normal(0, 1, shape).astype(np.float32) for shape in decoder.map_shapes]
    levels = [level.reshape(-1, decoder.fields, *level.shape[2:]) for level in maps]
    for level in levels:
        level[:, 4] = level[:, 4] * 2 - 8
        level[:, 5:] -= 4
    for level in itertools.islice(itertools.cycle(levels), objects):
        row, column = rng.integers(level.shape[2]), rng.integers(level.shape[3] - 2)
        slots = level[:, :, row, column : column + 3]
        slots[:, 4], slots[:, 5 + rng.integers(CLASSES)] = rng.uniform(0, 3, (2, *slots[:, 4].shape))
    return maps


def milliseconds(work: Callable[[], object]) -> float:
    return 1000 / per_second(work, 0.2)


def write_video(source: str, path: Path, size_wh: tuple[int, int], frames: int) -> Path:
    """The start of `source` at another size, as MPEG-4, which every OpenCV can write."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, size_wh)
    for _, picture in itertools.islice(read_frames(source), frames):
        writer.write(cv2.resize(picture.to_bgr(), size_wh))
    writer.release()
    return path


def start_and_memory(model: str, video: Path, size: int) -> tuple[float, float]:
    """Seconds from launch to the first line of results, and peak resident megabytes."""
    command = [sys.executable, str(RUN_CAMERA), "--model", model, "--source", str(video), "--size", str(size)]
    started = time.perf_counter()
    with subprocess.Popen([*command, "--output", "-", "--quiet"], stdout=subprocess.PIPE) as process:
        assert process.stdout and process.stdout.readline()
        first = time.perf_counter() - started
        # Not wait4's ru_maxrss, which starts from this process's own size at the fork.
        peak_kib = 0
        for _ in process.stdout:
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak_kib = int(peak[1]) if peak else peak_kib
        return first, peak_kib * 1024 / 1e6


def run(args: argparse.Namespace) -> int:
    print(f"{machine()}. Medians of {args.rounds} rounds, with the lowest and highest.\n")
    info, geometry = model_info([str(index) for index in range(CLASSES)]), fit((1920, 1080), NETWORK_WH)
    cases = {}
    for objects, conf in ((10, 0.25), (200, 0.25), (10, 0.001), (200, 0.001)):
        decoder = Decoder(info, NETWORK_WH, conf)
        work = partial(decoder, scene_maps(decoder, objects), geometry)
        cases[f"decode and NMS, {CLASSES} classes, {objects} objects, conf {conf}"] = partial(
            milliseconds, work
        )
    _, first = next(read_frames(args.video))
    for size_wh in ((64, 36), (1280, 720), (3840, 2160), (1080, 1920)):
        detector = Detector(args.model, size=640, frame_wh=size_wh, backend="onnxruntime")
        detect = partial(detector.detect, cv2.resize(first.to_bgr(), size_wh))
        cases["`Detector.detect` on {}x{}".format(*size_wh)] = partial(milliseconds, detect)
    print_table(
        ["At size 640", "ms"], [[name, ms.text(2)] for name, ms in alternate(cases, args.rounds).items()]
    )

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        video = write_video(args.video, Path(folder, "1080p.mp4"), (1920, 1080), 120)
        for size in (320, 640):
            seconds, megabytes = zip(
                *(start_and_memory(args.model, video, size) for _ in range(args.rounds)), strict=True
            )
            rows.append([f"`--size {size}`", Figure(seconds).text(2), Figure(megabytes).text()])
    print_table(["1080p video", "Seconds to the first result", "Peak MB"], rows)
    return 0


if __name__ == "__main__":
    sys.exit(run_command(sys.modules[__name__], "benchmarks.overheads"))
