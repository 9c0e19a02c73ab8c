import contextlib
import json
import threading

import pytest
from paho.mqtt import client as paho

from edge.addresses import parse_url
from edge.outputs.mqtt import Mqtt, Scene
from edge.sources.source import Request, parse_sources
from tests.support.appliance import FakeDetector, running
from tests.support.needs import require
from tests.support.servers import PATIENCE, Mosquitto, mosquitto_program, wait_until


@pytest.fixture
def mosquitto(tmp_path):
    require(mosquitto_program(), "run .ci/install-media-tools for Mosquitto")
    return lambda **settings: Mosquitto(tmp_path, **settings)


@contextlib.contextmanager
def subscriber(port):
    """Yields the list of (topic, payload) as it grows."""
    messages, ready = [], threading.Event()
    version = getattr(paho, "CallbackAPIVersion", None)
    client = paho.Client(version.VERSION2) if version else paho.Client()
    client.on_message = lambda _, __, message: messages.append((message.topic, message.payload.decode()))
    client.on_subscribe = lambda *_: ready.set()
    client.connect("127.0.0.1", port)
    client.subscribe("#", 1)
    client.loop_start()
    assert ready.wait(PATIENCE)
    try:
        yield messages
    finally:
        client.disconnect()


def events(messages):
    return [json.loads(payload) for topic, payload in list(messages) if topic == "site/hall_1_/events"]


def test_events_survive_a_broker_restart(mosquitto, camera):
    camera("rtsp://camera")
    detector = FakeDetector(class_names=["cat/#"])
    sources = parse_sources([Request("rtsp://camera", name="hall/#1+")])
    with mosquitto().start() as broker, contextlib.ExitStack() as appliance:
        with subscriber(broker.port) as messages:
            output = Mqtt(parse_url("mqtt://127.0.0.1:{}/site".format(broker.port)))
            stats = appliance.enter_context(running(sources, [output], detector))
            first = wait_until(lambda: events(messages), "an event")[0]
            assert (first["event"], first["counts"], first["source"]) == ("change", {"cat/#": 1}, "hall/#1+")
        broker.kill()
        processed = stats.processed
        wait_until(lambda: stats.processed > processed + 10, "frames while the broker is away")
        with subscriber(broker.start().port) as messages:
            detector.info.class_names[0] = "dog"
            wait_until(lambda: {"dog": 1} in [event["counts"] for event in events(messages)], "a new event")
            wait_until(
                lambda: {("site/status", "online"), ("site/hall_1_/status", "online")} <= set(messages),
                "states",
            )
            appliance.close()
            wait_until(lambda: ("site/status", "offline") in messages, "the farewell")


def test_a_refused_login_is_reported_without_the_password(mosquitto, start, clip):
    with mosquitto(anonymous=False).start() as broker:
        app = start("--source", clip, "--output", "mqtt://me:hunter2@127.0.0.1:{}".format(broker.port))
        assert app.wait() == 1
    assert "never reached mqtt://me:***@" in app.log and "not authori" in app.log.lower()
    assert "hunter2" not in app.log


def test_a_flickering_box_is_one_event_and_a_steady_scene_repeats():
    scene = Scene()
    people = [0, 1, 0, 1, 0, 2, 1, 1, 1, 1] + [0] * 30  # four frames a second
    found = [
        (frame, scene.event_for({"person": count} if count else {}, frame / 4), scene.counts.get("person", 0))
        for frame, count in enumerate(people)
    ]
    assert [entry for entry in found if entry[1]] == [
        (0, "change", 0),
        (1, "change", 1),
        (5, "change", 2),
        (9, "change", 1),
        (13, "change", 0),
        (33, "repeat", 0),
    ]
