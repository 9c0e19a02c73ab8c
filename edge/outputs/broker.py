"""A connection to an MQTT broker that outlasts outages."""

import logging
import threading
import time
from collections import deque
from typing import Any, Deque, Dict, List, Optional, Tuple

from edge.addresses import Url
from edge.stopping import POLL_SECONDS, Stop, join_until

log = logging.getLogger("yolov7sd")

KEEPALIVE_SECONDS = 15
RETRY_SECONDS = 1.0
HANDOVER_SECONDS = 0.02  # the longest that a message waits for the network thread


class Broker:
    """Delivers messages at QoS 1. No call waits for the network.

    Only the network thread touches paho's client. A `publish` from another thread could write to a socket
    that is being closed, or ahead of the login, and paho 1's own thread dies of errors such as "no route".
    """

    def __init__(self, url: Url, name: str, will: Tuple[str, str]) -> None:
        """`will` is the topic and the state that the broker retains if the connection vanishes."""
        self.connected = False
        self.problem: Optional[str] = None  # why the connection last failed
        self._url, self._name, self._will = url, name, will
        self._refusal: Optional[str] = None
        self._outbox: Deque[Tuple[str, str, bool]] = deque()  # topic, payload, retain
        self._sent = self._acknowledged = 0
        self._retained: Dict[str, str] = {}  # topic: what this connection has published there
        self._closing = threading.Event()
        self._threads: List[threading.Thread] = []

    @property
    def unsent(self) -> int:
        return self._sent - self._acknowledged

    def start(self, stop: Stop) -> None:
        self._threads = [stop.spawn(self._name, self._stay_connected)]

    def publish(self, topic: str, payload: str, retain: bool = False) -> None:
        self._sent += 1
        self._outbox.append((topic, payload, retain))

    def retain(self, topic: str, state: str) -> None:
        if self._retained.get(topic) != state:
            self._retained[topic] = state
            self.publish(topic, state, retain=True)

    def close(self) -> None:
        self._closing.set()
        join_until(self._threads, time.monotonic() + POLL_SECONDS)  # an attempt to connect is left behind

    def _stay_connected(self) -> None:
        client = self._new_client()
        port = self._url.port or (8883 if self._url.scheme == "mqtts" else 1883)
        while not self._closing.is_set():
            try:
                client.connect(self._url.host.strip("[]"), port, KEEPALIVE_SECONDS)
                self._exchange(client)
            except (OSError, ValueError) as error:  # a bad host name or certificate is a ValueError
                self.problem = str(error)
            self.connected = False
            self._closing.wait(RETRY_SECONDS)

    def _exchange(self, client: Any) -> None:
        self._refusal = None
        while not self._closing.is_set():
            while self.connected and self._outbox:
                topic, payload, retain = self._outbox.popleft()
                client.publish(topic, payload, qos=1, retain=retain)
            if client.loop(HANDOVER_SECONDS):
                raise ConnectionError(self._refusal or "the connection was lost")
        client.disconnect()

    def _new_client(self) -> Any:
        from paho.mqtt import client as paho

        # The callbacks take the arguments of both paho 1, which JetPack 4 has, and paho 2.
        version = getattr(paho, "CallbackAPIVersion", None)
        client = paho.Client(version.VERSION2) if version else paho.Client()
        if self._url.user:
            client.username_pw_set(self._url.user, self._url.password)
        if self._url.scheme == "mqtts":
            client.tls_set()
        client.on_connect = self._on_connect
        client.on_publish = self._on_publish
        client.will_set(*self._will, qos=1, retain=True)
        return client

    def _on_connect(self, _client: Any, _data: Any, _flags: Any, code: Any, *_: Any) -> None:
        from paho.mqtt.client import connack_string

        if code == 0:
            self._retained = {}  # a restarted broker may have forgotten them
            self.connected = True
            log.info("publishing to %s", self._name)
        else:
            self._refusal = str(connack_string(code)).rstrip(".")

    def _on_publish(self, *_: Any) -> None:
        self._acknowledged += 1
