"""The loop: frames from the sources, through the detector, to the outputs, all three at once."""

import logging
import threading
import time
from typing import TYPE_CHECKING, Callable, Dict, Iterator, List, Optional, Sequence

import cv2

from edge import heap
from edge.errors import UserError
from edge.frames import Result
from edge.outputs.output import Outlet, Output
from edge.run_stats import RunStats
from edge.sources.inbox import Burst
from edge.sources.intake import Intake
from edge.stopping import CLOSE_SECONDS, POLL_SECONDS, join_until, still_running

if TYPE_CHECKING:
    from edge.detector import Detector

log = logging.getLogger("yolov7sd")

OPEN_SECONDS = 2.0  # an output that takes longer to open, such as an unread FIFO, catches up later
TRIM_SECONDS = 5.0
# A worker takes a file's frames in bursts, short enough that a stop is not kept waiting.
BURST_SECONDS = 0.05
STUCK_SECONDS = 5.0  # at the end of a live run, an output that does nothing for this long is given up


def run_loop(
    detector: "Detector",
    intake: Intake,
    outputs: Sequence[Output] = (),
    max_frames: Optional[int] = None,
    on_result: Optional[Callable[[Result], None]] = None,
) -> RunStats:
    """Run until the sources end, `max_frames` are done or `intake.stop.request()` is called.

    `on_result` sees every result, in order and one at a time, and holds up the loop while it runs.
    A failure in any thread is raised here.

        with Intake(parse_sources(["clip.mp4"])) as intake:
            with Detector(frame_wh=intake.picture_size(), parallel=not intake.live) as detector:
                run_loop(detector, intake, on_result=lambda result: print(result.timings))
    """
    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)  # the stages already run side by side, and a pool would spin on their cores
    try:
        _Loop(detector, intake, outputs, on_result).run(max_frames)
    finally:
        cv2.setNumThreads(opencv_threads)
    intake.stop.raise_failure()
    return intake.stats


class _Loop:
    def __init__(
        self,
        detector: "Detector",
        intake: Intake,
        outputs: Sequence[Output],
        on_result: Optional[Callable[[Result], None]],
    ) -> None:
        self._detector = detector
        self._intake = intake
        self._stop = intake.stop
        self._on_result = on_result
        self._outlets = [Outlet(output, intake.stats, self._stop) for output in outputs]
        self._workers = detector.concurrency
        self._order = threading.Condition(threading.Lock())
        self._early: Dict[int, List[Result]] = {}  # bursts that wait for an earlier one, by place
        self._next_place = 0

    def run(self, max_frames: Optional[int]) -> None:
        intake, stop = self._intake, self._stop
        workers = []
        try:
            intake.inbox.limit = max_frames
            intake.inbox.wait_for_outputs = self._wait_for_outputs
            intake.start()
            deadline = time.monotonic() + OPEN_SECONDS
            for outlet in self._outlets:
                while (
                    not (stop.requested or outlet.opened.wait(POLL_SECONDS)) and time.monotonic() < deadline
                ):
                    pass
            intake.stats.started = intake.stats.last_result = time.monotonic()
            workers = [stop.spawn("detector", self._detect) for _ in range(self._workers)]
            trimmed = time.monotonic()
            while still_running(workers) and not stop.requested:
                join_until(workers, time.monotonic() + POLL_SECONDS)
                intake.check_deadlines()
                if intake.live and time.monotonic() > trimmed + TRIM_SECONDS:
                    heap.return_free_memory()
                    trimmed = time.monotonic()
        except BaseException as error:
            stop.fail(error)
        intake.begin_closing()
        self._finish(workers)

    def _detect(self) -> None:
        most = 1
        while True:
            burst = self._intake.inbox.take(most)
            if burst is None:
                return
            began = time.monotonic()
            results: List[Result] = []
            try:
                for result in self._results(burst):
                    results.append(result)
                seconds_each = (time.monotonic() - began) / len(results)
            finally:  # the frames before a fault keep their results
                self._publish(burst.place, results)
            self._wait_for_stragglers()
            if not self._intake.live:
                most = 1 + int(BURST_SECONDS / seconds_each)

    def _results(self, burst: Burst) -> Iterator[Result]:
        found = self._detector.detect_burst([picture for _, picture in burst.frames])
        # The detector comes first in the zip, so that it runs to its end and frees its lane.
        for (detections, timings), (frame, picture) in zip(found, burst.frames):
            if frame.read_seconds is not None:
                timings = {"read": frame.read_seconds, **timings}
            latency = time.monotonic() - frame.captured
            yield Result(frame, picture, detections, self._detector.info.class_names, timings, latency)

    def _publish(self, place: int, results: List[Result]) -> None:
        with self._order:
            self._early[place] = results
            while self._next_place in self._early:
                for result in self._early.pop(self._next_place):
                    self._next_place += 1
                    self._hand_out(result)
                self._order.notify()

    def _wait_for_stragglers(self) -> None:
        with self._order:
            while len(self._early) > self._workers and not self._stop.requested:
                self._order.wait(POLL_SECONDS)

    def _hand_out(self, result: Result) -> None:
        light = result.without_picture()
        self._intake.stats.add(light)
        for outlet in self._outlets:
            outlet.offer(result if outlet.output.needs_pictures else light)
        if self._on_result:
            self._on_result(result)

    def _wait_for_outputs(self, position: int) -> None:
        for outlet in self._outlets:
            outlet.wait_for_room(position)

    def _finish(self, workers: Sequence[threading.Thread]) -> None:
        """At the end of a file every result is written, however long it takes. A stop has a time limit."""
        threads = [outlet.thread for outlet in self._outlets]
        if not self._stop.requested:
            began = time.monotonic()
            for outlet in self._outlets:
                outlet.finish()
            while still_running(threads) and not self._stop.requested:
                join_until(threads, time.monotonic() + POLL_SECONDS)
                progress = max([began, *(outlet.last_progress for outlet in self._outlets)])
                if self._intake.live and time.monotonic() - progress > STUCK_SECONDS:
                    stuck = ", ".join(thread.name for thread in still_running(threads))
                    self._stop.fail(UserError("{} is stuck, so its last results are lost".format(stuck)))
        began = time.monotonic()
        join_until(workers, began + 0.25 * CLOSE_SECONDS)
        for outlet in self._outlets:
            outlet.finish(abandon_at=began + 0.5 * CLOSE_SECONDS)
        join_until(threads, began + CLOSE_SECONDS - POLL_SECONDS)
        for thread in still_running(threads):
            log.warning("%s did not close in time", thread.name)
