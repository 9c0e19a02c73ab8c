"""What an output is, and the thread and queue that keep it from holding up the loop."""

import logging
import threading
import time
from collections import deque
from typing import Deque, Optional

from edge.errors import UserError
from edge.frames import Result
from edge.run_stats import RunStats
from edge.stopping import POLL_SECONDS, Stop

log = logging.getLogger("yolov7sd")


class Output:
    """`open`, `write`, `tick` and `close` run on the output's own thread, so they may block."""

    name = "output"  # safe to print
    # Live results that may wait, for each source, before the oldest is dropped. With 0 there is no queue:
    # the loop calls `write` itself, perhaps before `open`, and it must return at once.
    backlog = 0
    needs_pictures = False
    only_source: Optional[int] = None
    tick_seconds = 1.0

    def open(self, stats: RunStats, stop: Stop) -> None:
        pass

    def write(self, result: Result) -> None:
        pass

    def tick(self) -> None:
        """Called every `tick_seconds`, with or without results."""

    def close(self) -> None:
        pass


class Outlet:
    """Runs one Output. Offering never blocks: a live source loses results, and a file is read more slowly."""

    def __init__(self, output: Output, stats: RunStats, stop: Stop) -> None:
        self.output = output
        self.opened = threading.Event()
        self.last_progress = time.monotonic()
        self._stats = stats
        self._stop = stop
        self._queue: Deque[Result] = deque()
        self._waiting = [0] * len(stats.sources)
        self._closing = False
        self._abandon_at: Optional[float] = None
        lock = threading.Lock()
        self._has_work = threading.Condition(lock)
        self._has_room = threading.Condition(lock)
        if output.backlog:
            stats.output_drops[output.name] = 0
        self.thread = stop.spawn(output.name, self._run)

    def offer(self, result: Result) -> None:
        source = result.frame.source
        if self.output.only_source not in (None, source.position):
            return
        if not self.output.backlog:
            self.output.write(result)
            return
        with self._has_work:
            if source.live and self._waiting[source.position] >= self.output.backlog:
                self._queue.remove(next(old for old in self._queue if old.frame.source is source))
                self._stats.output_drops[self.output.name] += 1
            else:
                self._waiting[source.position] += 1
            self._queue.append(result)
            self._has_work.notify()

    def wait_for_room(self, position: int) -> None:
        limit = 1 if self.output.needs_pictures else max(1, self.output.backlog // 4)
        if self._waiting[position] >= limit:
            with self._has_room:
                while self._waiting[position] >= limit and not (self._closing or self._stop.requested):
                    self._has_room.wait(POLL_SECONDS)

    def finish(self, abandon_at: Optional[float] = None) -> None:
        """Write what is waiting, until `abandon_at` on the monotonic clock, and close."""
        with self._has_work:
            self._closing, self._abandon_at = True, abandon_at
            self._has_work.notify()

    def _run(self) -> None:
        try:
            try:
                self.output.open(self._stats, self._stop)
                self.opened.set()
                self._serve()
            except BaseException as error:
                self._stop.fail(self._explained(error))  # before a second failure in `close` can hide it
            finally:
                self.opened.set()
                self.output.close()
        except OSError as error:
            raise self._explained(error) from error

    def _serve(self) -> None:
        next_tick = time.monotonic() + self.output.tick_seconds
        warned = False
        while True:
            result = None
            with self._has_work:
                if not (self._queue or self._closing):
                    self._has_work.wait(next_tick - time.monotonic())
                if self._queue and (self._abandon_at is None or time.monotonic() < self._abandon_at):
                    result = self._queue.popleft()
                    self._waiting[result.frame.source.position] -= 1
                    self._has_room.notify_all()
                elif self._closing:
                    return
            if result is not None:
                self.output.write(result)
            self.last_progress = time.monotonic()
            if self.last_progress >= next_tick:
                self.output.tick()
                next_tick = time.monotonic() + self.output.tick_seconds
                if not warned and self._stats.output_drops.get(self.output.name):
                    warned = True
                    log.warning("%s cannot keep up, so it is missing frames", self.output.name)

    def _explained(self, error: BaseException) -> BaseException:
        if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
            return UserError("cannot write {}: {}".format(self.output.name, error.strerror or error))
        return error
