"""Runs the rivals through their own predictor, in their own environment.

Each line of standard input is a JSON request, answered by a line on standard output.
"""

import json
import os
import shutil
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any


@cache
def exported(weights: str, runtime: str, width: int, height: int) -> Any:
    from ultralytics import YOLO

    local = Path(f"{Path(weights).stem}_{width}x{height}.pt")  # an export lands beside its weights
    if weights.endswith(".yaml"):
        YOLO(weights).save(local)
    else:
        shutil.copyfile(weights, local)
    return YOLO(YOLO(local).export(format=runtime, imgsz=(height, width)), task="detect")


def whole_loop(model: Any, options: dict[str, Any], video: str, frames: int) -> float:
    stamps = []
    for _ in model.predict(video, stream=True, **options):
        stamps.append(time.perf_counter())
        if len(stamps) == frames:
            return (frames - 1) / (stamps[-1] - stamps[0])
    raise ValueError(f"{video} has fewer than {frames} frames")


def one_at_a_time(model: Any, options: dict[str, Any], video: str, frames: int) -> float:
    import cv2

    capture = cv2.VideoCapture(video)
    pictures = [capture.read()[1] for _ in range(frames)]
    model.predict(pictures[0], **options)
    started = time.perf_counter()
    for picture in pictures:
        model.predict(picture, **options)
    return frames / (time.perf_counter() - started)


def detections(model: Any, options: dict[str, Any], paths: list[str], **limits: float) -> list[Any]:
    """For each picture: corners as fractions, scores and class ids."""
    found = (model.predict(path, **options, **limits)[0].boxes for path in paths)
    return [(boxes.xyxyn.tolist(), boxes.conf.tolist(), boxes.cls.tolist()) for boxes in found]


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Ultralytics logs to standard output
    for line in sys.stdin:
        job, weights, runtime, (width, height), arguments = json.loads(line)
        model, options = (
            exported(weights, runtime, width, height),
            {"imgsz": (height, width), "verbose": False},
        )
        jobs: dict[str, Any] = {job.__name__: job for job in (whole_loop, one_at_a_time, detections)}
        print(json.dumps(jobs[job](model, options, **arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
