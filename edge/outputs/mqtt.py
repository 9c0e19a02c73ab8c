"""Events for a fleet: what each camera sees, when that changes."""

import json
import logging
import socket
import sys
import threading
import time
from typing import Any, Dict, Optional, Tuple

from edge.addresses import Url, redact
from edge.errors import UserError
from edge.frames import Result
from edge.outputs.output import Output
from edge.run_stats import RunStats
from edge.stopping import Stop

log = logging.getLogger("yolov7sd")

HOLD_SECONDS = 1.0  # a count falls only after this long, so that a box that flickers is one event
REPEAT_SECONDS = 5.0
MAX_UNSENT = 500  # events kept while the broker is away
FLUSH_SECONDS = 0.6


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
        self._url = url
        self._prefix = url.rest.strip("/") or "yolov7sd/" + socket.gethostname()
        if not url.host:
            raise UserError("{} names no broker: write mqtt://host/topic".format(self.name))
        if any(character in self._prefix for character in "+#\0") or self._prefix.startswith("$"):
            raise UserError("the topic in {} cannot hold + or #, or start with $".format(self.name))
        self._client: Any = None
        self._connected = threading.Event()
        self._refusal: Optional[str] = None
        self._warned = False
        self._sent = self._acknowledged = 0
        self._scenes: Dict[int, Scene] = {}
        self._states: Dict[str, str] = {}  # retained topic: what this connection has published there

    def open(self, stats: RunStats, stop: Stop) -> None:
        from paho.mqtt import client as paho

        self._stats, self._stop = stats, stop
        # The callbacks below take the arguments of both paho 1, which JetPack 4 has, and paho 2.
        version = getattr(paho, "CallbackAPIVersion", None)
        client = paho.Client(version.VERSION2) if version else paho.Client()
        if self._url.user:
            client.username_pw_set(self._url.user, self._url.password)
        if self._url.scheme == "mqtts":
            client.tls_set()
        client.on_connect = self._on_connect
        client.on_disconnect = lambda *_: self._connected.clear()
        client.on_connect_fail = self._on_connect_fail
        client.on_publish = self._on_publish
        client.will_set(self._prefix + "/status", "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 2)
        port = self._url.port or (8883 if self._url.scheme == "mqtts" else 1883)
        client.connect_async(self._url.host.strip("[]"), port, keepalive=15)
        self._client = client
        stop.spawn(self.name, lambda: client.loop_forever(retry_first_connection=True))
        self._connected.wait(1.0)

    def write(self, result: Result) -> None:
        frame, counts = result.frame, result.counts()
        event: Optional[str] = "image"
        if frame.fps is not None:
            scene = self._scenes.setdefault(frame.source.position, Scene())
            event = scene.event_for(counts, frame.captured if frame.source.live else frame.time)
            counts = scene.counts or {}
        if event is None or (event == "repeat" and not self._connected.is_set()):
            return
        while self._unsent >= MAX_UNSENT:
            if frame.source.live or self._stop.requested or not self._connected.is_set():
                self._stats.output_drops[self.name] += 1
                return
            time.sleep(0.01)
        payload = json.dumps(dict(result.to_record(), event=event, counts=counts))
        self._publish("{}/events".format(frame.source.slug), payload)

    def tick(self) -> None:
        if self._connected.is_set():
            self._warned = False
            for source, summary in zip(self._stats.sources, self._stats.summaries()):
                self._retain(source.source.slug + "/status", "online" if summary["healthy"] else "offline")
            self._retain("status", "online")
        elif not self._warned:
            self._warned = True
            log.warning("cannot reach %s: %s; trying again", self.name, self._refusal or "no connection")

    def close(self) -> None:
        if self._client is None:
            return
        lost = self._unsent
        if self._connected.is_set():
            for source in self._stats.sources:
                self._retain(source.source.slug + "/status", "offline")
            self._retain("status", "offline")
            left = None
            while self._unsent not in (0, left):  # for as long as the broker keeps taking them
                left, deadline = self._unsent, time.monotonic() + FLUSH_SECONDS
                while self._unsent and time.monotonic() < deadline:
                    time.sleep(0.01)
            lost = self._unsent
        self._client.disconnect()
        if lost:
            message = "{} messages never reached {}: {}".format(lost, self.name, self._refusal or "no answer")
            if not any(source.source.live for source in self._stats.sources):
                raise UserError(message)
            log.warning("%s", message)

    @property
    def _unsent(self) -> int:
        return self._sent - self._acknowledged

    def _publish(self, topic: str, payload: str, retain: bool = False) -> None:
        self._sent += 1
        self._client.publish("{}/{}".format(self._prefix, topic), payload, qos=1, retain=retain)

    def _retain(self, topic: str, state: str) -> None:
        if self._states.get(topic) != state:
            self._states[topic] = state
            self._publish(topic, state, retain=True)

    def _on_connect(self, _client: Any, _data: Any, _flags: Any, code: Any, *_: Any) -> None:
        from paho.mqtt.client import connack_string

        if code == 0:
            self._states = {}  # a restarted broker may have forgotten them
            self._refusal = None
            self._connected.set()
            log.info("publishing to %s", self.name)
        else:
            self._refusal = str(connack_string(code)).rstrip(".")

    def _on_connect_fail(self, *_: Any) -> None:
        self._refusal = str(sys.exc_info()[1])  # paho calls this while handling the error

    def _on_publish(self, *_: Any) -> None:
        self._acknowledged += 1
