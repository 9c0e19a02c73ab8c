"""The paper's Table 2 for any dataset: YOLOv7-SD beside a baseline that is quantized, pruned or re-based."""

import dataclasses
import logging
import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import distributed

from calibration.calibrate import calibrate
from edge.detector import Detector
from edge.errors import UserError
from edge.files import atomic_path, write_json
from evaluation.datasets import Dataset, load_dataset
from evaluation.scoring import Scores, score_model
from export.exporter import export_network
from export.weights import load_weights, starting_network
from networks.network import Network
from training import charts
from training.prune_command import DEFAULT_OPERATIONS
from training.run_folder import RunFolder
from training.settings import Settings
from training.trainer import train

log = logging.getLogger("yolov7sd")

FULL_YOLOV7 = "yolov7"
TIMING_PICTURES = 16
TIMING_ROUNDS = 5
SECONDS_PER_ROUND = 0.4


class Entry(NamedTuple):
    title: str
    network: Network
    model: Path
    precision: str = "fp32"
    trained: bool = True


class Row(NamedTuple):
    title: str
    scores: Scores | None
    subset_ap50: float | None
    parameters: int
    gflops: float
    fps: float


def compare(settings: Settings, baseline: str, out: Path, subset: str | None = None) -> str:
    """Train, convert and measure whatever `out` still lacks; write the results there and return the table."""
    if distributed.is_torchelastic_launched():
        raise UserError("compare converts and times models in one process: start it without torchrun")
    dataset = load_dataset(settings.data)
    dataset.val_named(subset or "*")  # a mistyped pattern must not surface after hours of training
    entries, notes = _prepare(settings, baseline, out, dataset)
    speeds, device = _frames_per_second(entries, [sample.read() for sample in dataset.val[:TIMING_PICTURES]])
    rows = [_score(entry, fps, dataset, subset) for entry, fps in zip(entries, speeds, strict=True)]
    notes.append(f"FPS is `Detector.detect` on one picture at a time, on {device}.")
    if "CPU" in device:
        notes.append(
            "A CPU only simulates FP16 and INT8: their accuracy is real, but their FPS is not a GPU's."
        )
    text = "\n\n".join([_table(rows, subset), " ".join(notes)]) + "\n"
    with atomic_path(out / "table.md") as scratch:
        scratch.write_text(text, encoding="utf-8")
    scored = {row.title: (row.scores, row.fps) for row in rows if row.scores}
    charts.plot_precision_recall(
        out / "precision_recall.png", {title: s.precision for title, (s, _) in scored.items()}
    )
    points = {title: (fps, scores.ap50) for title, (scores, fps) in scored.items()}
    charts.plot_accuracy_against_speed(out / "accuracy_speed.png", points, device)
    write_json(
        out / "table.json",
        {row.title: row._asdict() | {"scores": row.scores and row.scores.to_dict()} for row in rows},
    )
    return text


def _prepare(settings: Settings, baseline: str, out: Path, dataset: Dataset) -> tuple[list[Entry], list[str]]:
    notes = [f"Each network was trained from scratch for {settings.epochs} epochs."]

    def trained(title: str, folder: str, **changes: object) -> Entry:
        best = train(dataclasses.replace(settings, **changes), out / folder, resume=True)  # type: ignore[arg-type]
        network, model = load_weights(best).for_inference(), best.with_name("model.onnx")
        if not model.exists():
            export_network(network, model)
        return Entry(title, network, model)

    def with_lower_precisions(entry: Entry) -> list[Entry]:
        entries = [entry, entry._replace(title=f"{entry.title}, FP16", precision="fp16")]
        quantized = entry.model.with_name("model.int8.onnx")
        try:
            if not quantized.exists():
                calibrate(entry.model, quantized, data=settings.data)
        except UserError as error:  # one row that cannot be had is a finding, and must not cost the others
            notes.append(f"{entry.title} has no INT8 row: {error}.")
            return entries
        return [*entries, entry._replace(title=f"{entry.title}, INT8", model=quantized, precision="int8")]

    sd = trained("YOLOv7-SD", "sd", arch="sd")
    plain = trained("plain ShuffleNetV2", "shufflenet", arch="shufflenet")
    base = trained(baseline, baseline, arch=baseline)
    tuning_epochs = max(1, settings.epochs // 3)
    pruned = trained(
        f"{baseline}, pruned",
        f"{baseline}-pruned",
        weights=str(RunFolder(out / baseline).best.absolute()),
        width=1.0,  # the baseline's weights have it already
        operations=DEFAULT_OPERATIONS,
        epochs=tuning_epochs,
    )
    notes.append(f"The pruned one is the trained baseline, cut and then fine-tuned for {tuning_epochs} more.")
    first, *quantized_base = with_lower_precisions(base)
    entries = [first, plain, *quantized_base, pruned, *with_lower_precisions(sd)]
    if baseline != FULL_YOLOV7:
        full = starting_network(
            FULL_YOLOV7, None, dataset.class_names, sd.network.trained_size, settings.width
        )
        entries.append(
            Entry(f"{FULL_YOLOV7}, untrained", full.for_inference(), out / "yolov7.onnx", trained=False)
        )
        if not entries[-1].model.exists():
            export_network(full, entries[-1].model)
        notes.append(f"The baseline is {baseline}; full YOLOv7 was not trained, and gives its speed only.")
    return entries, notes


def _frames_per_second(entries: Sequence[Entry], pictures: Sequence[np.ndarray]) -> tuple[list[float], str]:
    """Medians over rounds that take the models in turn, so that a slow spell hits them all alike."""
    with ExitStack() as stack:
        detectors = [
            stack.enter_context(Detector(entry.model, precision=entry.precision)) for entry in entries
        ]
        rounds = [[_time(detector, pictures) for detector in detectors] for _ in range(TIMING_ROUNDS)]
        return [statistics.median(speeds) for speeds in zip(*rounds, strict=True)], detectors[0].device


def _time(detector: Detector, pictures: Sequence[np.ndarray]) -> float:
    detector.detect(pictures[0])
    started, frames = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < SECONDS_PER_ROUND:
        detector.detect(pictures[frames % len(pictures)])
        frames += 1
    return frames / elapsed


def _score(entry: Entry, fps: float, dataset: Dataset, subset: str | None) -> Row:
    parameters, multiply_adds = entry.network.cost((entry.network.trained_size,) * 2)
    row = Row(entry.title, None, None, parameters, multiply_adds * 2 / 1e9, fps)
    if not entry.trained:
        return row
    log.info("scoring %s", entry.title)
    scores = score_model(entry.model, dataset.val, dataset.class_names, precision=entry.precision)
    if not subset:
        return row._replace(scores=scores)
    ap50 = score_model(
        entry.model, dataset.val_named(subset), dataset.class_names, precision=entry.precision
    ).ap50
    return row._replace(scores=scores, subset_ap50=ap50)


def _table(rows: Sequence[Row], subset: str | None) -> str:
    header = [
        "Model",
        "AP50",
        *([f"AP50 on `{subset}`"] if subset else []),
        "AP50-95",
        "Parameters",
        "GFLOPs",
        "FPS",
    ]
    lines = [header, ["---", *["---:"] * (len(header) - 1)]]
    for row in rows:
        accuracy = [row.scores.ap50, row.subset_ap50, row.scores.ap50_95] if row.scores else []
        cells = [f"{value:.1f}" for value in accuracy if value is not None] or [""] * (len(header) - 4)
        lines.append(
            [row.title, *cells, f"{row.parameters / 1e6:.2f} M", f"{row.gflops:.2f}", f"{row.fps:.1f}"]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
