"""Events for a fleet: what each camera sees, when that changes."""

import json
import logging
import socket
import time
from typing import Callable, Dict, Optional, Tuple

from edge.addresses import Url, redact
from edge.errors import UserError
from edge.frames import Result
from edge.outputs.broker import Broker
from edge.outputs.output import Output
from edge.run_stats import RunStats
from edge.stopping import Stop

log = logging.getLogger("yolov7sd")

HOLD_SECONDS = 1.0  # a count falls only after this long, so that a box that flickers is one event
REPEAT_SECONDS = 5.0
MAX_UNSENT = 500  # events kept while the broker is away
# The longest wait for an answer from the broker. A run on files can afford more, unless it is being stopped.
HURRIED_SECONDS = 0.6
PATIENT_SECONDS = 10.0


class Scene:
    """Decides which of one source's results are worth an event."""

    def __init__(self) -> None:
        self.counts: Optional[Dict[str, int]] = None
        self._seen: Dict[str, Tuple[int, float]] = {}  # class: its count, and when that was last reached
        self._reported = 0.0

    def event_for(self, counts: Dict[str, int], seconds: float) -> Optional[str]:
        for name in {*counts, *self._seen}:
            held, since = self._seen.get(name, (0, seconds))
            if counts.get(name, 0) >= held or not 0 <= seconds - since < HOLD_SECONDS:
                self._seen[name] = (counts.get(name, 0), seconds)
        steady = {name: count for name, (count, _) in sorted(self._seen.items()) if count}
        if steady == self.counts and 0 <= seconds - self._reported < REPEAT_SECONDS:
            return None
        event = "repeat" if steady == self.counts else "change"
        self.counts, self._reported = steady, seconds
        return event


class Mqtt(Output):
    backlog = 256
    tick_seconds = 0.5

    def __init__(self, url: Url) -> None:
        self.name = redact(url.text(with_login=True))
        self._prefix = url.rest.strip("/") or "yolov7sd/" + socket.gethostname()
        if not url.host:
            raise UserError("{} names no broker: write mqtt://host/topic".format(self.name))
        if any(character in self._prefix for character in "+#\0") or self._prefix.startswith("$"):
            raise UserError("the topic in {} cannot hold + or #, or start with $".format(self.name))
        self._broker = Broker(url, self.name, will=(self._prefix + "/status", "offline"))
        self._warned = False
        self._dropped = 0
        self._scenes: Dict[int, Scene] = {}

    def open(self, stats: RunStats, stop: Stop) -> None:
        self._stats, self._stop = stats, stop
        self._live = any(source.source.live for source in stats.sources)
        self._broker.start(stop)
        self._wait_for(lambda: self._broker.connected or self._broker.problem is not None)

    def write(self, result: Result) -> None:
        frame, counts = result.frame, result.counts()
        event: Optional[str] = "image"
        if frame.fps is not None:
            scene = self._scenes.setdefault(frame.source.position, Scene())
            event = scene.event_for(counts, frame.captured if frame.source.live else frame.time)
            counts = scene.counts or {}
        if event is None or (event == "repeat" and not self._broker.connected):
            return
        while self._broker.unsent >= MAX_UNSENT:
            if frame.source.live or self._stop.requested or not self._broker.connected:
                self._stats.output_drops[self.name] += 1
                self._dropped += 1
                return
            time.sleep(0.01)
        payload = json.dumps(dict(result.to_record(), event=event, counts=counts))
        self._broker.publish("{}/{}/events".format(self._prefix, frame.source.slug), payload)

    def tick(self) -> None:
        if self._broker.connected:
            self._warned = False
            for source, summary in zip(self._stats.sources, self._stats.summaries()):
                self._retain(source.source.slug + "/status", "online" if summary["healthy"] else "offline")
            self._retain("status", "online")
        elif not self._warned:
            self._warned = True
            log.warning("cannot reach %s: %s; trying again", self.name, self._broker.problem or "no answer")

    def close(self) -> None:
        if self._broker.connected:
            for source in self._stats.sources:
                self._retain(source.source.slug + "/status", "offline")
            self._retain("status", "offline")
            while self._broker.unsent and self._broker_takes_one():
                pass
        self._broker.close()
        lost = self._broker.unsent + self._dropped
        if lost:
            reason = self._broker.problem or "no answer"
            message = "{} messages never reached {}: {}".format(lost, self.name, reason)
            if not self._live:
                raise UserError(message)
            log.warning("%s", message)

    def _retain(self, topic: str, state: str) -> None:
        self._broker.retain("{}/{}".format(self._prefix, topic), state)

    def _broker_takes_one(self) -> bool:
        left = self._broker.unsent
        return self._wait_for(lambda: self._broker.unsent < max(left, 1))

    def _wait_for(self, done: Callable[[], bool]) -> bool:
        began = time.monotonic()
        while not done():
            limit = HURRIED_SECONDS if self._live or self._stop.requested else PATIENT_SECONDS
            if time.monotonic() > began + limit:
                return False
            time.sleep(0.01)
        return True
