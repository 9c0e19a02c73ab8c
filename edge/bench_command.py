"""Measure FPS, latency, time per stage and memory on this machine, and power and heat on a Jetson.

Repeat --model, --size or --precision to compare every combination of them in one table.
"""

import argparse
import itertools
import os
import sys
import tempfile
from pathlib import Path
from typing import Any, Dict, Optional, Sequence

from edge.addresses import RedactingFilter, redact
from edge.bench.report import Report, as_json, as_markdown, as_text, start_report
from edge.board.identity import read_board
from edge.command import log
from edge.detector_options import PRECISIONS, add_detector_arguments, detector_settings, parse_size
from edge.errors import UserError
from edge.run_options import Extend, add_picture_arguments, positive, source_settings
from edge.sources.cameras import list_cameras
from edge.sources.source import Request, default_camera, parse_sources, printable
from edge.stopping import Stop, stop_on_signals

STANDARD_OUTPUT = "-"
_CLIP_WH, _CLIP_FRAMES = (1280, 720), 240


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.conflict_handler = "resolve"  # --size and --precision are declared again, to take several values
    add_detector_arguments(parser)
    several: Dict[str, Any] = {"action": Extend, "nargs": "+"}
    group = parser.add_argument_group("what to compare")
    group.add_argument("--model", metavar="M", help="a model file, an engine, or voc (default)", **several)
    group.add_argument("--size", type=parse_size, metavar="N|WxH", help="default: the model's own", **several)
    group.add_argument("--precision", type=str.lower, choices=PRECISIONS, help="default: as `run`", **several)

    group = parser.add_argument_group("source")
    group.add_argument(
        "--source",
        metavar="S",
        help="any source that `run` takes; files are repeated (default: the camera, else a made-up clip)",
    )
    add_picture_arguments(group)

    group = parser.add_argument_group("measuring and reporting")
    duration: Dict[str, Any] = {"type": positive(float, 86400), "metavar": "SECONDS"}
    group.add_argument(
        "--seconds", default=5, help="time the loop for this long, then the network (default: 5)", **duration
    )
    group.add_argument(
        "--warmup", default=1, help="run each this long untimed first (default: 1)", **duration
    )
    group.add_argument("--json", metavar="FILE", help="also write JSON; - prints it in place of the table")
    group.add_argument("--markdown", metavar="FILE", help="also write Markdown; - likewise")


def run(args: argparse.Namespace) -> int:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as `run` has it
    log.addFilter(RedactingFilter())
    models = args.model or ["voc"]
    _check_destinations(args, [*models, args.source])
    with tempfile.TemporaryDirectory() as folder, stop_on_signals(Stop()):
        source = _choose_source(args, Path(folder))
        report = start_report(parse_sources([source])[0].name, args.seconds, read_board())
        try:
            for model, size, precision in itertools.product(
                models, args.size or [None], args.precision or [None]
            ):
                settings = dict(detector_settings(args), size=size, precision=precision)
                report["results"].append(_measure(model, settings, source, args, bool(report["board"])))
        finally:  # After Ctrl-C, what was finished is still worth having.
            if any(not result["error"] for result in report["results"]):
                _write(report, args)
    return int(any(result["error"] for result in report["results"]))


def _measure(
    model: str, settings: Dict[str, Any], source: Request, args: argparse.Namespace, on_jetson: bool
) -> Dict[str, Any]:
    from edge.bench.measure import Case
    from edge.bench.watch import run_case

    size = settings["size"]
    size = "{}x{}".format(*size) if isinstance(size, tuple) else size and str(size)
    asked = {"model": printable(model), "size": size, "precision": settings["precision"]}
    log.info("Measuring %s", ", ".join(filter(None, asked.values())))
    try:
        figures = run_case(Case(model, settings, source, args.seconds, args.warmup), on_jetson)
    except UserError as error:
        log.error("error: %s", error)
        return dict(asked, error=redact(printable(str(error))))
    return {**asked, **figures, "error": None}


def _choose_source(args: argparse.Namespace, folder: Path) -> Request:
    if args.source is not None or list_cameras():
        return Request(default_camera() if args.source is None else args.source, source_settings(args))
    log.info("There is no camera and no --source, so the loop reads a made-up clip.")
    _write_clip(folder / "clip.mp4")
    return Request(str(folder / "clip.mp4"), source_settings(args), "a made-up clip")


def _write_clip(path: Path) -> None:
    import cv2

    from edge.synthetic import clouds

    width, height = _CLIP_WH
    panorama = cv2.blur(clouds(width + 2 * _CLIP_FRAMES, height), (9, 9))
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, _CLIP_WH)
    if not writer.isOpened():
        raise UserError("this OpenCV cannot write a clip to measure with: give --source a video")
    for left in range(0, 2 * _CLIP_FRAMES, 2):
        writer.write(panorama[:, left : left + width].copy())
    writer.release()


def _check_destinations(args: argparse.Namespace, inputs: Sequence[Optional[str]]) -> None:
    """Now, not after minutes of measuring."""
    if args.json and args.json == args.markdown:
        raise UserError("--json and --markdown are both {}: give each its own file".format(args.json))
    for name in (args.json, args.markdown):
        if name in (None, STANDARD_OUTPUT):
            continue
        path = Path(name)
        if path.exists() and any(
            given and os.path.exists(given) and path.samefile(given) for given in inputs
        ):
            raise UserError("{} is an input, and the report would overwrite it".format(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() or not os.access(str(path if path.exists() else path.parent), os.W_OK):
            raise UserError("cannot write the report to {}: give a file in a writable folder".format(name))


def _write(report: Report, args: argparse.Namespace) -> None:
    printed = as_text
    for name, render in ((args.json, as_json), (args.markdown, as_markdown)):
        if name == STANDARD_OUTPUT:
            printed = render
        elif name:
            Path(name).write_text(render(report), encoding="utf-8")
    sys.stdout.buffer.write(printed(report).encode("utf-8"))
