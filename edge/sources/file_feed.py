"""Reads images, videos and finite pipelines, in order and without loss."""

import itertools
import time
from typing import Iterator, List, Optional, Tuple

from edge.errors import UserError
from edge.frames import Frame
from edge.images import read_image
from edge.picture import BGR, Picture
from edge.sources import ways
from edge.sources.adjust import RateLimit, adjusted
from edge.sources.capture import Capture
from edge.sources.inbox import Inbox
from edge.sources.source import FILES, Source, is_image, printable

READ_SECONDS = 30.0  # a disk that spins up or a share that reconnects is back by then


class FileFeed:
    def __init__(self, source: Source, inbox: Inbox) -> None:
        self.source = source
        self._inbox = inbox
        self._stats = inbox.stats.sources[source.position]
        self._capture: Optional[Capture] = None
        self._reading_since: Optional[float] = None

    def run(self) -> None:
        several = len(self.source.locations) > 1
        for number, location in enumerate(self.source.locations):
            if not self._inbox.open:
                return
            self._reading_since = time.monotonic()
            try:
                if self.source.kind == FILES and is_image(location):
                    picture = adjusted(Picture(BGR, (read_image(location),)), self.source.settings)
                    self._deliver(picture, printable(location), number, 0.0, None)
                else:
                    self._play(location, printable(location) if several else self.source.name)
            except UserError as error:
                if not several and len(self._inbox.stats.sources) == 1:
                    raise
                self._stats.problem = str(error)
                self._report("skipped: {}".format(error))
        self._reading_since = None
        if self._inbox.open:
            self._inbox.finish(self.source.position)

    def cancel(self) -> None:
        if self._capture:
            self._capture.cancelled.set()

    def check_deadline(self) -> None:
        since = self._reading_since
        if since is not None and time.monotonic() - since > READ_SECONDS:
            raise UserError("{} has given nothing for {:g} s".format(self.source.name, READ_SECONDS))

    def _play(self, location: str, name: str) -> None:
        attempts: List[str] = []
        for capture in ways.captures_for(self.source, location):
            self._capture = capture
            try:
                try:
                    capture.open()
                    first = capture.read()
                    if first is None and self._inbox.open:
                        raise UserError("it holds no pictures")
                except (UserError, OSError, UnicodeError) as error:
                    attempts.append("tried {}: {}".format(capture.label, error))
                    continue
                if first is not None:
                    self._pass_on(capture, itertools.chain([first], iter(capture.read, None)), name)
                return
            finally:
                capture.close()
        raise UserError(ways.describe_attempts(name, attempts))

    def _pass_on(self, capture: Capture, pictures: Iterator[Tuple[Picture, float]], name: str) -> None:
        rate = RateLimit(self.source.settings.fps)
        seconds = 0.0
        try:
            for number, (picture, seconds) in enumerate(pictures):
                if not self._inbox.open:
                    return
                if rate.admits(seconds):
                    picture = adjusted(picture, self.source.settings, capture.does_flip)
                    self._deliver(picture, name, number, seconds, rate.resulting_fps(capture.fps))
        except UserError as error:
            self._report("{} is damaged at {:.1f} s: {}".format(name, seconds, error))
            return
        if capture.skipped_damage:
            self._report("{} is damaged: some frames could not be decoded".format(name))
            return
        # The claim is inexact where sound outlasts the picture, so only a clear shortfall counts.
        end = seconds + 1 / (capture.fps or 30)
        if self.source.kind == FILES and capture.duration and end < 0.9 * capture.duration - 0.5:
            self._report("{} is cut short: it ends at {:.1f} of {:.1f} s".format(name, end, capture.duration))

    def _deliver(
        self, picture: Picture, name: str, number: int, seconds: float, fps: Optional[float]
    ) -> None:
        now = time.monotonic()
        frame = Frame(self.source, name, number, seconds, now, fps, now - (self._reading_since or now))
        self._stats.online = True
        self._stats.size_wh = picture.size_wh
        self._reading_since = None
        self._inbox.append(self.source.position, (frame, picture))
        self._reading_since = time.monotonic()

    def _report(self, damage: str) -> None:
        self._reading_since = None
        self._inbox.append(self.source.position, damage)
