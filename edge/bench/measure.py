"""Timing one configuration: the loop that `run` uses, then the network alone, then each stage."""

import re
import time
from contextlib import ExitStack
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple, TypeVar

import numpy as np

from edge.backends.interface import StageSeconds
from edge.board import sysfs
from edge.board.identity import read_board
from edge.cuda.device import open_device
from edge.decode import Detections
from edge.detector import Detector, Image
from edge.errors import UserError
from edge.frames import Result
from edge.loop import run_loop
from edge.picture import Picture
from edge.sources.intake import Intake, read_frames
from edge.sources.source import Request, Source, parse_sources
from edge.stopping import POLL_SECONDS

Figures = Dict[str, Any]  # ready for JSON; None is a figure that could not be had
Sample = TypeVar("Sample")

SILENCE_SECONDS = 30.0  # a live source that gives nothing for this long ends the benchmark
MOST_FILES = 100000  # a short source is repeated up to this many files in all


class Case(NamedTuple):
    model: str
    settings: Dict[str, Any]  # for the Detector
    source: Request
    seconds: float
    warmup_seconds: float


class Measurement(NamedTuple):
    figures: Figures
    loop_span: Tuple[float, float]  # when the loop was timed, on the monotonic clock that processes share


class _RememberingDetector(Detector):
    """Stages are timed afterwards, on a picture in the very format that the source delivers."""

    last_picture: Picture

    def detect_burst(self, images: Sequence[Image]) -> Iterator[Tuple[Detections, StageSeconds]]:
        assert isinstance(images[-1], Picture)
        self.last_picture = images[-1]
        return super().detect_burst(images)


def measure(case: Case) -> Measurement:
    source = _endless(case.source)
    with ExitStack() as detectors:
        with Intake([source]) as intake:
            settings: Dict[str, Any] = dict(case.settings, frame_wh=intake.picture_size())
            stats = intake.stats.sources[0]
            if stats.problem and not stats.size_wh:
                raise UserError(stats.problem)
            looped = _RememberingDetector(
                case.model, parallel=not source.live, before_build=intake.release_cameras, **settings
            )
            detectors.enter_context(looped)
            timer = _LoopTimer(intake, case)
            intake.stop.spawn("watchdog", timer.watch)
            run_loop(looped, intake, on_result=timer.add)
        loop = dict(timer.figures(), frames_at_once=looped.concurrency)
        memory = {"peak_memory_mb": _peak_memory_mb(), "gpu_memory_mb": _gpu_memory_mb(looped)}

        # Tuned for several frames at once, a detector is slower on each, so the rest uses one that is not.
        detector: Detector = looped
        if looped.concurrency > 1:
            looped.close()
            detector = detectors.enter_context(Detector(case.model, **settings))
        picture = looped.last_picture
        detector.detect(picture)
        _repeat(detector.time_network, case.warmup_seconds)
        network = _repeat(detector.time_network, case.seconds)
        profiles = _repeat(lambda: detector.profile(picture), case.seconds / 5)

    stages = {"read": timer.read_seconds} if timer.read_seconds else {}
    stages.update({stage: [profile[stage] for profile in profiles] for stage in profiles[0]})
    figures = {
        "size": "{}x{}".format(*detector.network_wh),
        "precision": detector.precision,
        "backend": detector.backend,
        "device": detector.device,
        "picture_size": "{}x{}".format(*picture.size_wh),
        "network": dict(summarise(network), fps=len(network) / sum(network)),
        "loop": loop,
        "stages_ms": {stage: 1000 * float(np.median(seconds)) for stage, seconds in stages.items()},
        **memory,
    }
    return Measurement(figures, timer.span)


def summarise(seconds: Sequence[float]) -> Figures:
    """Nearest-rank percentiles, so that each is a time that some frame really took."""
    ordered = sorted(seconds)
    ranks = {percent: -(-percent * len(ordered) // 100) for percent in (50, 95, 99)}
    times = {"p{}_ms".format(percent): 1000 * ordered[rank - 1] for percent, rank in ranks.items()}
    return dict(times, frames=len(ordered))


class _LoopTimer:
    """Sees every result. Lets the warm-up pass, records for the time asked, and stops the loop."""

    def __init__(self, intake: Intake, case: Case) -> None:
        self._intake, self._case = intake, case
        self._first: Optional[float] = None
        self._start: Optional[float] = None
        self._last = time.monotonic()
        self._latencies: List[float] = []
        self._dropped_before = self._dropped = 0
        self.read_seconds: List[float] = []

    def add(self, result: Result) -> None:
        intake, case = self._intake, self._case
        if intake.stop.requested:
            return
        if intake.stats.damaged:
            raise UserError("part of the source is damaged, which would distort the figures")
        self._last = now = time.monotonic()
        self._first = self._first or now
        if self._start is None:
            if now - self._first >= case.warmup_seconds:
                self._start, self._dropped_before = now, intake.stats.dropped
            return
        self._dropped = intake.stats.dropped - self._dropped_before
        if result.frame.read_seconds is None:
            self._latencies.append(result.latency)
        else:
            # A file is read ahead on purpose, so its frames' wait in the queue says nothing of speed.
            self._latencies.append(sum(result.timings.values()))
            self.read_seconds.append(result.frame.read_seconds)
        if now - self._start >= case.seconds:
            intake.stop.request()

    def watch(self) -> None:
        """The loop would wait for a lost camera for ever."""
        while self._intake.live and self._intake.inbox.open:
            if time.monotonic() - self._last > SILENCE_SECONDS:
                raise UserError("no frame was finished for {:g} s".format(SILENCE_SECONDS))
            time.sleep(POLL_SECONDS)

    @property
    def span(self) -> Tuple[float, float]:
        if self._start is None or not self._latencies:
            raise UserError("the source ended during the warm-up: give a longer one, or a shorter --warmup")
        return self._start, self._last

    def figures(self) -> Figures:
        start, end = self.span
        dropped = self._dropped if self._intake.live else None
        return dict(summarise(self._latencies), fps=len(self._latencies) / (end - start), dropped=dropped)


def _endless(request: Request) -> Source:
    (source,) = parse_sources([request])
    if source.live:
        return source
    if next(read_frames(request), None) is None:  # or its failure would be repeated too
        raise UserError("{} has no readable picture".format(source.name))
    return source._replace(locations=source.locations * max(1, MOST_FILES // len(source.locations)))


def _repeat(action: Callable[[], Sample], seconds: float) -> List[Sample]:
    end = time.monotonic() + seconds
    samples = [action()]
    while time.monotonic() < end:
        samples.append(action())
    return samples


def _peak_memory_mb() -> Optional[float]:
    """getrusage would not do: its peak starts from the parent process's."""
    match = re.search(r"VmHWM:\s*(\d+) kB", sysfs.read_text("proc/self/status"))
    return int(match.group(1)) / 1024 if match else None


def _gpu_memory_mb(detector: Detector) -> Optional[float]:
    """In use by all programs on a GPU with memory of its own. A frame allocates none, so this is the peak."""
    if detector.backend != "tensorrt" or read_board():
        return None
    free, total = open_device().memory()
    return (total - free) / 2**20
