"""Where a training step's time goes. Data, assignment and loss should take under a quarter of it."""

import argparse
import itertools
import sys
from functools import partial

import cv2
import torch

from benchmarks.timing import alternate, machine, per_second, print_table
from edge.command import run_command
from evaluation.datasets import load_dataset
from networks.architectures import build_network
from training.augment import SceneMaker
from training.batches import Epoch
from training.hardware import claim_hardware
from training.learner import Learner
from training.pictures import Pictures
from training.settings import Settings

SIZE = 320


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", required=True)
    parser.add_argument("--arch", default="sd")


def run(args: argparse.Namespace) -> int:
    settings, dataset = Settings(args.data), load_dataset(args.data)
    cv2.setNumThreads(1)
    maker = SceneMaker(Pictures(dataset.train[:500], SIZE))
    epoch = Epoch(maker, settings.augmentation, SIZE, 32, settings.batch_size, (0, 0))
    places = itertools.cycle(range(len(epoch)))
    with claim_hardware() as hardware:
        learner = Learner(build_network(args.arch, dataset.class_names, SIZE), settings, hardware, 10**6)
        batch = epoch[0].to(hardware.device)
        with torch.no_grad(), hardware.autocast():
            maps = [level.requires_grad_() for level in learner.student(batch.images())]

        def assign_and_lose() -> float:
            loss = torch.stack(learner.loss(maps, batch.targets)).sum()
            torch.autograd.grad(loss, maps)
            return loss.item()

        parts = {
            "loading and augmenting": lambda: epoch[next(places)],
            "assignment and loss, with their gradients": assign_and_lose,
            "the whole step": lambda: learner.learn(epoch[next(places)], 0).sum().item(),
        }
        rates = alternate({name: partial(per_second, work, 0.5) for name, work in parts.items()}, 3)
        print(f"{machine()}; {hardware}.\n")
    whole = rates["the whole step"].median
    rows = [[name, f"{1000 / rate.median:.1f}", f"{whole / rate.median:.0%}"] for name, rate in rates.items()]
    print_table([f"{settings.batch_size} pictures at {SIZE} px", "ms", "Share"], rows)
    return 0


if __name__ == "__main__":
    sys.exit(run_command(sys.modules[__name__], "benchmarks.training_step"))
