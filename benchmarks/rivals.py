"""YOLOv7-SD beside Ultralytics YOLO11n and YOLO26n and beside full YOLOv7, on this machine's CPU."""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from benchmarks.timing import Figure, alternate, machine, per_second, print_table
from edge.command import run_command
from edge.decode import Detections
from edge.detector import Detector
from edge.errors import UserError
from edge.loop import run_loop
from edge.sources.intake import Intake, picture_size, read_frames
from edge.sources.source import parse_sources
from evaluation.datasets import load_dataset
from evaluation.scoring import EVAL_CONF, EVAL_IOU, EVAL_MAX_DET, score, score_model
from networks.architectures import build_network
from networks.layers import Conv, Convolution
from networks.network import Network, Node

Ask = Callable[..., Any]

RUNTIMES = {"openvino": "OpenVINO", "onnx": "ONNX Runtime"}
PICTURES = 60  # for one frame at a time
OURS = "YOLOv7-SD"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rival-python", required=True, help="an environment with benchmarks/rivals.txt")
    parser.add_argument("--video", type=os.path.abspath, required=True)
    parser.add_argument("--model", default="airplanes", help="our model (default %(default)s)")
    parser.add_argument("--yolo11n", type=os.path.abspath, help="trained weights (default: untrained)")
    parser.add_argument("--data", help="also score --model and --yolo11n on this dataset")
    parser.add_argument("--subset", metavar="GLOB", help="and on its val pictures with such a file name")
    parser.add_argument("--sizes", type=int, nargs="*", default=[320, 640])
    parser.add_argument("--frames", type=int, default=200, help="for each turn (default %(default)s)")
    parser.add_argument("--rounds", type=int, default=7)


def run(args: argparse.Namespace) -> int:
    if args.data and not args.yolo11n:
        raise UserError("--data needs --yolo11n, trained on that data")
    print(f"{machine()}. Medians of {args.rounds} rounds, with the lowest and highest.\n")
    with rival_worker(args.rival_python) as ask:
        for size in args.sizes:
            measure_speed(args, size, ask)
        if args.data:
            measure_accuracy(args, ask)
    return 0


@contextmanager
def rival_worker(python: str) -> Iterator[Ask]:
    with tempfile.TemporaryDirectory() as folder:
        offline = {
            "YOLO_OFFLINE": "1",
            "YOLO_AUTOINSTALL": "false",
            "YOLO_VERBOSE": "false",
            "YOLO_CONFIG_DIR": folder,
        }
        command = [os.path.abspath(python), str(Path(__file__).with_name("rival_worker.py").absolute())]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=folder, env=os.environ | offline, **pipes) as worker:

            def ask(job: str, weights: str, runtime: str, size_wh: tuple[int, int], **arguments: Any) -> Any:
                assert worker.stdin and worker.stdout
                print(json.dumps([job, weights, runtime, size_wh, arguments]), file=worker.stdin, flush=True)
                answer = worker.stdout.readline()
                if not answer:
                    raise UserError("the rivals' process ended: its error is above")
                return json.loads(answer)

            yield ask


def measure_speed(args: argparse.Namespace, size: int, ask: Ask) -> None:
    video, frame_wh = args.video, picture_size(args.video)
    looped, single = (
        Detector(args.model, size=size, frame_wh=frame_wh, backend="onnxruntime", parallel=parallel)
        for parallel in (True, False)
    )
    network_wh, threads = looped.network_wh, looped.concurrency
    pictures = itertools.cycle(
        [picture.to_bgr() for _, picture in itertools.islice(read_frames(video), PICTURES)]
    )
    yolov7, image = (
        folded(build_network("yolov7", looped.info.class_names)),
        torch.rand(1, 3, *network_wh[::-1]),
    )
    weights = {"YOLO11n": args.yolo11n or "yolo11n.yaml", "YOLO26n": "yolo26n.yaml"}
    rivals = {
        f"{name}, {RUNTIMES[runtime]}": (weights[name], runtime) for runtime in RUNTIMES for name in weights
    }

    contestants: dict[tuple[str, str], Callable[[], float]] = {
        ("bare", "network"): partial(per_second, looped.time_network, 0.5, threads),
        ("bare", "decoding"): partial(decoding_fps, video, args.frames, threads),
    }
    for job, frames, ours in (
        ("whole_loop", args.frames, partial(loop_fps, looped, video, args.frames)),
        ("one_at_a_time", PICTURES, partial(per_second, lambda: single.detect(next(pictures)), 0.5)),
    ):
        contestants[job, OURS] = ours
        for name, rival in rivals.items():
            contestants[job, name] = partial(ask, job, *rival, network_wh, video=video, frames=frames)
    contestants["bare", "yolov7"] = partial(per_second, torch.inference_mode()(lambda: yolov7(image)), 0.3)
    alternate(contestants, 1)  # exports, and warms up
    fps = alternate(contestants, args.rounds)

    def against_the_fastest(job: str) -> str:
        fastest = max((fps[job, name] for name in rivals), key=lambda figure: figure.median)
        return fps[job, OURS].over(fastest).text(2)

    jobs, loop = ("whole_loop", "one_at_a_time"), fps["whole_loop", OURS]
    bare = zip(fps["bare", "network"].rounds, fps["bare", "decoding"].rounds, strict=True)
    bare_fps = Figure([1 / (1 / network + 1 / decoding) for network, decoding in bare])
    print_table(
        ["FPS at {}x{}".format(*network_wh), "Whole loop", "One frame at a time"],
        [
            *([name, *(fps[job, name].text() for job in jobs)] for name in (OURS, *rivals)),
            ["**Ours over the fastest rival**", *map(against_the_fastest, jobs)],
            ["Full YOLOv7 in PyTorch, network only", fps["bare", "yolov7"].text(1), ""],
            ["**Ours over that**", loop.over(fps["bare", "yolov7"]).text(), ""],
            ["Our bare network plus bare video decoding", bare_fps.text(), ""],
            ["**The loop's time over that**", bare_fps.over(loop).text(2), ""],
        ],
    )


def loop_fps(detector: Detector, video: str, frames: int) -> float:
    """From the first result to the last, as for the rivals."""
    stamps: list[float] = []
    with Intake(parse_sources([video])) as intake:
        run_loop(detector, intake, max_frames=frames, on_result=lambda _: stamps.append(time.perf_counter()))
    return (len(stamps) - 1) / (stamps[-1] - stamps[0])


def decoding_fps(video: str, frames: int, threads: int) -> float:
    """With every core decoding a copy of its own, since the network too is given them all."""
    captures = [cv2.VideoCapture(video, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]) for _ in range(threads)]
    workers = [threading.Thread(target=lambda c=c: all(c.read()[0] for _ in range(frames))) for c in captures]
    started = time.perf_counter()
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return frames * threads / (time.perf_counter() - started)


@torch.no_grad()
def folded(network: Network) -> Network:
    """With batch norm and branches folded, as upstream runs its models."""

    def fold(node: Node) -> Node:
        if not isinstance(node.layer, Convolution):
            return node
        old = node.layer.conv
        new = Conv(
            old.in_channels,
            old.out_channels,
            old.kernel_size[0],
            old.stride[0],
            old.groups,
            node.layer.activation,
            norm=False,
        )
        new.conv.load_state_dict(dict(zip(("weight", "bias"), node.layer.folded(), strict=True)))
        return node._replace(layer=new)

    return network.rewired([fold(node) for node in network.nodes], network.outputs).eval()


def measure_accuracy(args: argparse.Namespace, ask: Ask) -> None:
    dataset = load_dataset(args.data)
    with Detector(args.model) as detector:
        network_wh = detector.network_wh
    limits = {"conf": EVAL_CONF, "iou": EVAL_IOU, "max_det": EVAL_MAX_DET}
    rows = []
    for pattern in filter(None, ("*", args.subset)):
        samples, names = dataset.val_named(pattern), dataset.class_names
        paths = [str(sample.path) for sample in samples]
        found = [
            Detections(np.array(boxes, np.float32).reshape(-1, 4), np.array(scores), np.array(class_ids, int))
            for boxes, scores, class_ids in ask(
                "detections", args.yolo11n, "onnx", network_wh, paths=paths, **limits
            )
        ]
        for name, scores in (
            (OURS, score_model(args.model, samples, names)),
            ("YOLO11n", score(found, names, samples, names)),
        ):
            rows.append([name, f"`{pattern}`", f"{scores.ap50:.1f}", f"{scores.ap50_95:.1f}"])
    print_table(["Accuracy at {}x{}".format(*network_wh), "Val pictures", "AP50", "AP50-95"], rows)


if __name__ == "__main__":
    sys.exit(run_command(sys.modules[__name__], "benchmarks.rivals"))
