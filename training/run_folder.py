"""The files of one training run. Each is replaced whole, so a killed run always resumes."""

import csv
import dataclasses
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import torch
from torch import Tensor

from edge.errors import UserError
from edge.files import atomic_path, write_json
from export.weights import load_weights
from networks.checkpoint import load_extra, save_checkpoint
from networks.network import Network
from training.settings import Augmentation, Settings

History = list[dict[str, float]]  # one row of metrics.csv for each finished epoch


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best = path / "best.safetensors"
        self.last = path / "last.safetensors"
        self.settings_file = path / "settings.json"
        self.scores = path / "scores.json"  # written last

    def is_finished(self) -> bool:
        return self.scores.exists() and self.best.exists()

    def read_settings(self) -> Settings:
        try:
            fields = json.loads(self.settings_file.read_text(encoding="utf-8-sig"))
            fields["augmentation"] = Augmentation(**_tupled(fields["augmentation"]))
            return Settings(**_tupled(fields))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise UserError(f"{self.settings_file} is damaged: {error}") from error

    def write_settings(self, settings: Settings) -> None:
        write_json(self.settings_file, dataclasses.asdict(settings))

    @contextmanager
    def claim(self, settings: Settings, resume: bool) -> Iterator[None]:
        """Hold the folder for this run alone. It must be free of another run's results."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise UserError(f"another run is training in {self.path} right now") from None
        with lock:
            if self.best.exists() or self.last.exists() or self.scores.exists():
                if not self.settings_file.exists() or not resume:
                    raise UserError(
                        f"{self.path} already holds a run: add --resume to go on, or choose another --out"
                    )
                saved, wanted = dataclasses.asdict(self.read_settings()), dataclasses.asdict(settings)
                if changes := [
                    f"{key} was {saved[key]}, not {wanted[key]}" for key in saved if saved[key] != wanted[key]
                ]:
                    raise UserError(f"the run in {self.path} has other settings ({'; '.join(changes)})")
            yield

    def save_best(self, network: Network) -> None:
        with atomic_path(self.best) as scratch:
            save_checkpoint(network, scratch)

    def save_last(self, network: Network, state: dict[str, Tensor], history: History) -> None:
        """The history rides in the same file as the weights, so the two cannot disagree."""
        columns = {
            f"history/{key}": torch.tensor([row[key] for row in history], dtype=torch.float64)
            for key in history[0]
        }
        with atomic_path(self.last) as scratch:
            save_checkpoint(network, scratch, extra=state | columns)
        self.write_metrics(history)

    def load_last(self) -> tuple[Network, dict[str, Tensor], History]:
        network, state = load_weights(self.last), load_extra(self.last)
        columns = {
            key.removeprefix("history/"): state[key].tolist() for key in state if key.startswith("history/")
        }
        return (
            network,
            state,
            [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        )

    def write_metrics(self, history: History) -> None:
        with atomic_path(self.path / "metrics.csv") as scratch, scratch.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(history[-1]))
            writer.writeheader()
            writer.writerows(
                {key: f"{value:.6g}" if value == value else "" for key, value in row.items()}
                for row in history
            )


def _tupled(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}
