"""Running a measurement in a process of its own, and reading the board's sensors from outside it.

Each configuration's peak memory is then its own, a crash costs one column, and the slow sensors never
hold the interpreter lock of the loop that is being timed.
"""

import logging
import multiprocessing
import os
import signal
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from statistics import mean
from typing import Callable, List, NamedTuple, Optional, Sequence

import psutil

from edge.addresses import RedactingFilter
from edge.bench.measure import Case, Figures, Measurement, measure
from edge.board import speed, telemetry
from edge.command import log
from edge.errors import UserError
from edge.stopping import Stop, stop_on_signals

SAMPLE_SECONDS = 0.25
EXIT_SECONDS = 5.0


class Reading(NamedTuple):
    time: float  # monotonic
    watts: Optional[float]
    celsius: Optional[float]
    throttles: Optional[List[str]]
    overcurrent_events: Optional[int]
    gpu_mhz: Optional[float]
    cpu_mhz: Optional[float]  # the fastest core's
    memory_mb: float  # in use on the whole board


def run_case(case: Case, on_jetson: bool) -> Figures:
    context = multiprocessing.get_context("spawn")  # a forked child would start with our memory
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(case, sender))
    meter = telemetry.PowerMeter()
    readings = []
    child.start()
    sender.close()
    try:
        while not receiver.poll(SAMPLE_SECONDS):
            if on_jetson:
                readings.append(_read(meter))
        outcome = receiver.recv()
        child.join(EXIT_SECONDS)
    except EOFError:
        child.join()
        cause = ", as Linux does when memory runs out" if child.exitcode == -signal.SIGKILL else ""
        ending = "was killed" if cause else "crashed with status {}".format(child.exitcode)
        raise UserError("the measurement {}{}".format(ending, cause)) from None
    finally:
        child.terminate()
        child.join()
        receiver.close()
    if not isinstance(outcome, Measurement):
        raise UserError(outcome)
    start, end = outcome.loop_span
    during = [reading for reading in readings if start <= reading.time <= end]
    board = summarise_readings(during, outcome.figures["loop"]["fps"]) if on_jetson else None
    return dict(outcome.figures, board=board)


def summarise_readings(readings: Sequence[Reading], fps: float) -> Figures:
    def over(field: str, combine: Callable[[List[float]], float]) -> Optional[float]:
        values = [getattr(reading, field) for reading in readings if getattr(reading, field) is not None]
        return combine(values) if values else None

    known = [reading.throttles for reading in readings if reading.throttles is not None]
    throttling = sorted(set().union(*known)) if known else None
    if over("overcurrent_events", lambda counts: counts[-1] - counts[0]):
        throttling = [*(throttling or []), "over-current"]
    watts = over("watts", mean)
    return {
        "watts": watts,
        "frames_per_joule": fps / watts if watts else None,
        "hottest_celsius": over("celsius", max),
        "throttling": throttling,
        "gpu_mhz": over("gpu_mhz", mean),
        "cpu_mhz": over("cpu_mhz", mean),
        "peak_memory_mb": over("memory_mb", max),
    }


def _read(meter: telemetry.PowerMeter) -> Reading:
    gpu, memory = speed.gpu_clock(), psutil.virtual_memory()
    return Reading(
        time=time.monotonic(),
        watts=meter.watts(),
        celsius=telemetry.hottest_celsius(),
        throttles=telemetry.active_throttles(),
        overcurrent_events=telemetry.overcurrent_events(),
        gpu_mhz=gpu.current if gpu else None,
        cpu_mhz=max((clock.current for clock in speed.cpu_clocks()), default=None),
        memory_mb=(memory.total - memory.available) / 2**20,
    )


def _child(case: Case, sender: Connection) -> None:
    os.dup2(2, 1)  # NVIDIA's camera and codec plugins print to standard output, where the report goes
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    log.addFilter(RedactingFilter())
    # Told to stop, it unwinds, and so releases the camera.
    with suppress(KeyboardInterrupt), stop_on_signals(Stop()):
        try:
            sender.send(measure(case))
        except (UserError, OSError) as error:
            sender.send(str(error))
