"""Keeps a camera or a stream coming, through every kind of failure."""

import logging
import threading
import time
from typing import Callable, List, Optional

import cv2

from edge.addresses import redact
from edge.errors import UserError
from edge.frames import Frame
from edge.picture import Picture
from edge.sources import ways
from edge.sources.adjust import RateLimit, adjusted
from edge.sources.capture import Capture
from edge.sources.inbox import Inbox
from edge.sources.pipelines import is_playlist
from edge.sources.source import DEVICE, STREAM, Source
from edge.stopping import POLL_SECONDS, still_running

log = logging.getLogger("yolov7sd")

FIRST_PICTURE_SECONDS = 12.0  # once the far end answers: key frames can be ten seconds apart
RELEASE_SECONDS = 1.0  # after this, a connection that will not close is left behind
BACK_OFF_SECONDS = (0.0, 0.25, 0.5, 1.0, 2.0)
STEADY_SECONDS = 5.0  # a connection that lasted this long starts the back-off afresh
MAX_STUCK_CONNECTIONS = 8


class _Connection:
    """One capture on a thread of its own, which can be left behind if the library never returns."""

    def __init__(self, capture: Capture, deliver: Callable[[Capture, Picture], None]) -> None:
        self.capture = capture
        self.last_picture: Optional[float] = None
        self.problem = "the stream ended"
        self.ended = threading.Event()
        self._deliver = deliver

    def run(self) -> None:
        try:
            self.capture.open()
            while not self.capture.cancelled.is_set():
                picture_and_time = self.capture.read()
                if picture_and_time is None or self.capture.cancelled.is_set():
                    break
                self.last_picture = time.monotonic()
                self._deliver(self.capture, picture_and_time[0])
        except (UserError, OSError, cv2.error) as error:
            self.problem = redact(" ".join(str(error).split()))
        finally:
            self.ended.set()
            self.capture.close()


class LiveFeed:
    def __init__(self, source: Source, inbox: Inbox) -> None:
        self.source = source
        self._inbox = inbox
        self._stats = inbox.stats.sources[source.position]
        self._cancelled = threading.Event()
        self._threads: List[threading.Thread] = []
        self._rate = RateLimit(source.settings.fps)
        self._frames = 0
        self._working_way: Optional[str] = None
        self._silence = source.settings.timeout
        if is_playlist(source):
            self._silence = max(self._silence, FIRST_PICTURE_SECONDS)

    def run(self) -> None:
        failures = 0
        while self._wanted:
            began, frames_before = time.monotonic(), self._frames
            problem = self._read_until_lost()
            if not self._wanted:
                break
            # A stream may start later. A lone camera or pipeline that never opened is a mistake.
            if not self._frames and self.source.kind != STREAM and len(self._inbox.stats.sources) == 1:
                raise UserError(problem)
            if problem != self._stats.problem:
                log.warning("%s; trying again", problem)
            self._stats.problem = problem
            lasted = time.monotonic() - began
            if self._frames > frames_before and lasted > STEADY_SECONDS:
                failures = 0
            self._cancelled.wait(
                max(0.0, BACK_OFF_SECONDS[min(failures, len(BACK_OFF_SECONDS) - 1)] - lasted)
            )
            failures += 1
        self._inbox.discard(self.source.position)

    def cancel(self) -> None:
        self._cancelled.set()

    def check_deadline(self) -> None:
        """A live feed watches its own connections."""

    @property
    def _wanted(self) -> bool:
        return self._inbox.open and not self._cancelled.is_set()

    def _read_until_lost(self) -> str:
        """Try each way of opening the source, read from the first that works, and say how it ended."""
        self._threads = still_running(self._threads)
        if len(self._threads) >= MAX_STUCK_CONNECTIONS:
            return "{} is stuck inside its driver".format(self.source.name)
        try:
            captures = ways.captures_for(self.source, self.source.locations[0])
        except UserError as error:
            return ways.describe_attempts(self.source.name, [str(error)])
        if self.source.kind == DEVICE:
            captures.sort(key=lambda capture: capture.label != self._working_way)
        attempts = []
        for capture in captures:
            connection = _Connection(capture, self._deliver)
            self._threads.append(self._inbox.stop.spawn("camera " + self.source.name, connection.run))
            problem = self._watch(connection)
            capture.cancelled.set()
            self._stats.online = False
            self._threads[-1].join(RELEASE_SECONDS if connection.ended.wait(3 * POLL_SECONDS) else 0)
            if connection.last_picture is not None:
                return "lost {}: {}".format(self.source.name, problem)
            attempts.append("tried {}: {}".format(capture.label, problem))
            if not (self._wanted and capture.reached.is_set()):  # another decoder would reach it no better
                break
        return ways.describe_attempts(self.source.name, attempts)

    def _watch(self, connection: _Connection) -> str:
        began = time.monotonic()
        while self._wanted and not connection.ended.wait(POLL_SECONDS):
            if connection.last_picture is not None:
                since, limit = connection.last_picture, max(self._silence, 2 / (connection.capture.fps or 30))
            elif connection.capture.reached.is_set():
                since, limit = began, max(self._silence, FIRST_PICTURE_SECONDS)
            else:
                since, limit = began, self._silence
            if time.monotonic() - since > limit:
                return "no picture for {:g} s".format(limit)
        return connection.problem

    def _deliver(self, capture: Capture, picture: Picture) -> None:
        captured, unix_time = time.monotonic(), time.time()
        if not self._stats.online:
            self._stats.reconnects += self._frames > 0
            self._working_way = capture.label
            log.info("opened %s at %dx%d, using %s", self.source.name, *picture.size_wh, capture.label)
            self._stats.online, self._stats.problem = True, None
        if self._rate.admits(captured):
            picture = adjusted(picture, self.source.settings, capture.does_flip)
            fps = self._rate.resulting_fps(capture.fps)
            frame = Frame(self.source, self.source.name, self._frames, unix_time, captured, fps, None)
            self._frames += 1
            self._inbox.replace(self.source.position, (frame, picture))
            self._stats.size_wh = picture.size_wh
