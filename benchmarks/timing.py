"""Timing that holds up on a shared machine: contestants take turns, and the median round counts."""

import os
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

Key = TypeVar("Key")


class Figure(NamedTuple):
    rounds: Sequence[float]

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)

    def over(self, other: "Figure") -> "Figure":
        """The ratio within each round, which a slow spell of the machine leaves alone."""
        return Figure([ours / theirs for ours, theirs in zip(self.rounds, other.rounds, strict=True)])

    def text(self, decimals: int = 0) -> str:
        """The median, then the lowest and the highest round."""
        median, lowest, highest = (
            f"{x:.{decimals}f}" for x in (self.median, min(self.rounds), max(self.rounds))
        )
        return f"{median} ({lowest} to {highest})"


def alternate(contestants: Mapping[Key, Callable[[], float]], rounds: int) -> dict[Key, Figure]:
    results = []
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        results.append([measure() for measure in contestants.values()])
    return dict(zip(contestants, map(Figure, zip(*results, strict=True)), strict=True))


def per_second(work: Callable[[], object], seconds: float, threads: int = 1) -> float:
    """Calls a second, with `threads` threads each calling `work` for about `seconds`."""

    def repeat(_: int) -> float:
        work()
        started, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < seconds:
            work()
            calls += 1
        return calls / elapsed

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(repeat, range(threads)))


def machine() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{name[1] if name else platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)
