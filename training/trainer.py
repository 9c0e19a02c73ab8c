"""A training run, from settings to a folder of results."""

import dataclasses
import logging
import math
import time
from contextlib import nullcontext
from pathlib import Path

import cv2
import numpy as np
import torch
from tqdm import tqdm

from edge.errors import UserError
from edge.files import write_json
from edge.letterbox import network_shape
from evaluation.datasets import Dataset, load_dataset
from evaluation.scoring import score
from export.weights import load_weights, starting_network
from networks.head import has_fitted_anchors
from networks.network import Network
from training.anchors import coverage, fit_anchors
from training.augment import SceneMaker
from training.batches import Epoch, steps_per_epoch
from training.cutouts import Cutouts
from training.hardware import Hardware, claim_hardware
from training.learner import TERM_NAMES, Learner
from training.pictures import Pictures
from training.predict import predict, score_network
from training.run_folder import History, RunFolder
from training.settings import Settings
from training.teacher import teacher_features

log = logging.getLogger("yolov7sd")

VALIDATIONS = 10  # spread over a run, besides one after each of the last epochs
FINAL_VALIDATIONS = 3
ENOUGH_COVERAGE = 0.98  # trained anchors that reach this share of the boxes are kept


def train(settings: Settings, out: Path, resume: bool = False) -> Path:
    """Returns the best checkpoint's path."""
    if settings.augmentation.cutouts and not settings.teacher:
        raise UserError("--robust needs a teacher to cut objects out: add --teacher facebook/dinov2-small")
    folder = RunFolder(out)
    with claim_hardware() as hardware, folder.claim(settings, resume) if hardware.leads else nullcontext():
        if not hardware.leads:
            log.setLevel(logging.WARNING)
        if folder.is_finished():
            log.info("the run in %s is already finished", out)
            return folder.best
        try:
            _Run(settings, folder, hardware).finish()
        except torch.OutOfMemoryError as error:
            raise UserError(
                f"{hardware} ran out of memory: free some, or start a run with a lower --batch-size or --size"
            ) from error
    return folder.best


def fitness(row: dict[str, float]) -> float:
    return row["ap50"] + row["ap50_95"]


class _Run:
    def __init__(self, settings: Settings, folder: RunFolder, hardware: Hardware) -> None:
        self.settings, self.folder, self.hardware = settings, folder, hardware
        torch.manual_seed(settings.seed % 2**64)
        self.dataset = load_dataset(settings.data)
        for split, samples in (("train", self.dataset.train), ("val", self.dataset.val)):
            if not any(len(sample.boxes) for sample in samples):
                raise UserError(f"{settings.data} has no labelled {split} pictures")
        saved = folder.load_last() if folder.last.exists() else None
        network = load_weights(folder.last) if saved else _starting_network(settings, self.dataset)
        if network.class_names != self.dataset.class_names:
            raise UserError(f"the classes in {settings.data} have changed since this run began")
        self.stride = max(network.strides)
        self.size = network.trained_size = network_shape(network.trained_size, self.stride)[0]
        if self.size == self.stride and settings.batch_size == 1:
            raise UserError("batch norm cannot learn from one cell: raise --size or --batch-size")
        pictures = Pictures(self.dataset.train, self.size)
        Pictures(self.dataset.val, self.size, keep=False)  # a damaged one must not end the run hours later
        if not saved:
            _fit_anchors(network, pictures)
        guides = teacher_features(settings.teacher, pictures, hardware) if settings.teacher else []
        self.maker = SceneMaker(pictures, guides, _cutouts(pictures, guides, settings))
        self.steps = steps_per_epoch(len(pictures), settings.batch_size, hardware.processes)
        self.learner = Learner(network, settings, hardware, self.steps * settings.epochs)
        self.history: History = []
        if saved:
            averaged, state, self.history = saved
            self.learner.restore(averaged, state)

    def finish(self) -> None:
        settings, network = self.settings, self.learner.averaged
        parameters, multiply_adds = network.for_inference().cost((self.size, self.size))
        cost = f"{parameters / 1e6:.2f} M parameters, {2 * multiply_adds / 1e9:.2f} GFLOPs at {self.size} px"
        pictures = len(self.dataset.train)
        log.info(f"training {network.architecture} ({cost}) on {pictures} pictures, with {self.hardware}")
        if self.hardware.leads:
            self.folder.write_settings(settings)
        cv2.setNumThreads(1)  # its pool would fight torch's
        for epoch in range(len(self.history), settings.epochs):
            row = self._train_epoch(epoch)
            if self.hardware.leads:
                self._record(row | self._validate(epoch))
        if self.hardware.leads:
            self._report()

    def _report(self) -> None:
        from training import charts, report  # matplotlib takes a while to load

        folder, names, samples = self.folder, self.dataset.class_names, self.dataset.val
        found = predict(load_weights(folder.best).to(self.hardware.device), samples)
        scores = score(found, names, samples, names)
        folder.write_metrics(self.history)
        charts.plot_history(folder.path / "history.png", self.history, TERM_NAMES)
        report.write_report(folder.path, scores, found, samples, names)
        write_json(folder.scores, scores.to_dict())
        log.info("%s\nwrote %s", scores.table(), folder.best)

    def _train_epoch(self, epoch: int) -> dict[str, float]:
        settings, hardware = self.settings, self.hardware
        mixed_epochs = settings.epochs - round(settings.epochs * settings.plain_share)
        amounts, size = settings.augmentation, self.size
        if epoch >= mixed_epochs:
            amounts = dataclasses.replace(amounts, mosaic=0.0, cutmix=0.0)
        elif settings.start_size:
            grown = settings.start_size + (size - settings.start_size) * (epoch / mixed_epochs) ** 2
            size = max(round(grown / self.stride), 2) * self.stride
        batches = torch.utils.data.DataLoader(
            Epoch(
                self.maker,
                amounts,
                size,
                self.stride,
                settings.batch_size,
                (settings.seed, epoch),
                hardware.rank,
                hardware.processes,
            ),
            batch_size=None,
            num_workers=hardware.loader_workers,
            pin_memory=hardware.device.type == "cuda",
        )
        started, total = time.monotonic(), torch.zeros(len(TERM_NAMES), device=hardware.device)
        title = f"epoch {epoch + 1}/{settings.epochs}"
        with tqdm(batches, title, leave=False, disable=None if hardware.leads else True) as progress:
            for done, batch in enumerate(progress):
                total += self.learner.learn(batch, epoch * self.steps + done)
                if done % 10 == 0:
                    self.learner.check_finite(total)
                    progress.set_postfix_str(f"loss {total.sum() / (done + 1):.3f}", refresh=False)
        self.learner.check_finite(total)
        terms = dict(zip(TERM_NAMES, (total / self.steps).tolist(), strict=True))
        return {"epoch": epoch + 1, "size": size, "seconds": time.monotonic() - started, **terms}

    def _validate(self, epoch: int) -> dict[str, float]:
        remaining = self.settings.epochs - epoch - 1
        if (
            epoch
            and remaining >= FINAL_VALIDATIONS
            and remaining % math.ceil(self.settings.epochs / VALIDATIONS)
        ):
            return {"ap50": math.nan, "ap50_95": math.nan}
        scores = score_network(self.learner.averaged, self.dataset.val, self.dataset.class_names)
        return {"ap50": scores.ap50, "ap50_95": scores.ap50_95}

    def _record(self, row: dict[str, float]) -> None:
        scored = not math.isnan(row["ap50"])
        if scored and not any(fitness(earlier) > fitness(row) for earlier in self.history):
            self.folder.save_best(self.learner.averaged)
        self.history.append(row)
        self.folder.save_last(self.learner.averaged, self.learner.state(), self.history)
        terms = "  ".join(f"{name} {row[name]:.3f}" for name in TERM_NAMES if row[name])
        accuracy = f"  AP50 {row['ap50']:.1f}  AP50-95 {row['ap50_95']:.1f}" if scored else ""
        log.info(f"epoch {row['epoch']}/{self.settings.epochs}  {row['seconds']:.0f} s  {terms}{accuracy}")


def _starting_network(settings: Settings, dataset: Dataset) -> Network:
    examples = [sample.path for sample in dataset.train]
    network = starting_network(
        settings.arch, settings.weights, dataset.class_names, settings.size, settings.width, examples
    )
    if settings.operations is None:
        return network
    from training.prune import prune

    return prune(network, settings.operations)


def _cutouts(pictures: Pictures, guides: list[np.ndarray], settings: Settings) -> Cutouts | None:
    if not settings.augmentation.cutouts:
        return None
    cutouts = Cutouts(pictures, guides)
    if not cutouts:
        raise UserError(
            f"no object in {settings.data} is large, whole and distinct enough to cut out: leave out --robust"
        )
    log.info("cut out %d objects to paste into other pictures", len(cutouts))
    return cutouts


def _fit_anchors(network: Network, pictures: Pictures) -> None:
    shapes = pictures.sizes_wh / pictures.sizes_wh.max(1, keepdims=True) * network.trained_size
    boxes = [
        (sample.boxes[:, 2:] - sample.boxes[:, :2]) * shape
        for sample, shape in zip(pictures.samples, shapes, strict=True)
    ]
    sizes_wh = np.concatenate(boxes).clip(2)
    if has_fitted_anchors(network) and coverage(network.anchors, sizes_wh) >= ENOUGH_COVERAGE:
        return
    # Mosaic shows each object at about half its size too.
    network.anchors = fit_anchors(np.concatenate([sizes_wh, sizes_wh / 2]), *network.anchors.shape[:2])
