import contextlib
import errno
import json
import threading

import pytest
from paho.mqtt import client as paho

from edge.addresses import parse_url
from edge.errors import UserError
from edge.loop import run_loop
from edge.outputs import mqtt
from edge.outputs.mqtt import Mqtt, Scene
from edge.sources.intake import Intake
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


def output_to(broker, tls=False):
    scheme, port = ("mqtts", broker.tls_port) if tls else ("mqtt", broker.port)
    return Mqtt(parse_url("{}://127.0.0.1:{}/site".format(scheme, port)))


def run_on_file(path, output, on_result=None):
    with Intake(parse_sources([Request(str(path), name="hall_1_")])) as intake:
        run_loop(FakeDetector(), intake, [output], on_result=on_result)


def test_events_survive_a_broker_restart(mosquitto, camera):
    camera("rtsp://camera")
    detector = FakeDetector(class_names=["cat/#"])
    sources = parse_sources([Request("rtsp://camera", name="hall/#1+")])
    with mosquitto().start() as broker, contextlib.ExitStack() as appliance:
        with subscriber(broker.port) as messages:
            stats = appliance.enter_context(running(sources, [output_to(broker)], detector))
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


def test_events_arrive_over_tls(mosquitto, clip, monkeypatch):
    with mosquitto(tls_address="127.0.0.1").start() as broker, subscriber(broker.port) as messages:
        monkeypatch.setenv("SSL_CERT_FILE", broker.certificate)
        run_on_file(clip, output_to(broker, tls=True))
        assert wait_until(lambda: events(messages), "an event")[0]["counts"] == {"thing": 1}


@pytest.mark.parametrize(
    "trusted, certified_address, cause",
    [(False, "127.0.0.1", "verify failed"), (True, "127.0.0.2", "match")],
)
def test_a_wrong_certificate_is_refused(mosquitto, clip, monkeypatch, trusted, certified_address, cause):
    with mosquitto(tls_address=certified_address).start() as broker:
        if trusted:
            monkeypatch.setenv("SSL_CERT_FILE", broker.certificate)
        with pytest.raises(UserError, match="never reached mqtts://.*" + cause):
            run_on_file(clip, output_to(broker, tls=True))


@pytest.mark.parametrize("anonymous", [True, False])
def test_one_thread_uses_the_socket_and_nothing_precedes_the_login(mosquitto, clip, monkeypatch, anonymous):
    writers, logged_in = set(), []
    write, publish = paho.Client.loop_write, paho.Client.publish

    def noted_write(*arguments):
        writers.add(threading.current_thread())
        return write(*arguments)

    def noted_publish(client, *arguments, **options):
        logged_in.append(client.is_connected())
        return publish(client, *arguments, **options)

    monkeypatch.setattr(paho.Client, "loop_write", noted_write)
    monkeypatch.setattr(paho.Client, "publish", noted_publish)
    with mosquitto(anonymous=anonymous).start() as broker, contextlib.suppress(UserError):
        run_on_file(clip, output_to(broker))
    assert len(writers) == 1
    assert set(logged_in) == ({True} if anonymous else set())


@pytest.mark.parametrize("error", [OSError(errno.EHOSTUNREACH, "No route"), ValueError("wrong certificate")])
def test_a_network_error_is_an_outage_and_not_the_end_of_the_run(mosquitto, camera, monkeypatch, error):
    camera("rtsp://camera")
    errors, read = [error], paho.Client.loop_read

    def failing_read(*arguments):
        if errors and threading.current_thread().name.startswith("mqtt://"):
            raise errors.pop()
        return read(*arguments)

    monkeypatch.setattr(paho.Client, "loop_read", failing_read)
    sources = parse_sources([Request("rtsp://camera", name="hall_1_")])
    with mosquitto().start() as broker, subscriber(broker.port) as messages:
        with running(sources, [output_to(broker)]):
            assert wait_until(lambda: events(messages), "an event")[0]["counts"] == {"thing": 1}
        assert not errors


@pytest.mark.parametrize("slow_at", ["login", "the end"])
def test_a_run_on_files_waits_for_a_slow_broker(mosquitto, clip, slow_at):
    with mosquitto().start() as broker, subscriber(broker.port) as messages:

        def stall(result=None):
            if result is None or result.frame.number == 0:
                broker.freeze()
                threading.Timer(1.5, broker.thaw).start()

        if slow_at == "login":
            stall()
        run_on_file(clip, output_to(broker), stall if slow_at == "the end" else None)
        wait_until(lambda: ("site/status", "offline") in messages, "the farewell")
        assert [event["frame"] for event in events(messages)] == [0]


def test_events_dropped_in_an_outage_fail_a_run_on_files(mosquitto, clip, monkeypatch):
    monkeypatch.setattr(mqtt, "MAX_UNSENT", 2)
    monkeypatch.setattr(Scene, "event_for", lambda *_: "change")
    with mosquitto() as broker:
        output = output_to(broker)
        close = output.close

        def close_once_the_broker_is_back():
            broker.start()
            wait_until(lambda: output._broker.connected, "the connection")
            close()

        output.close = close_once_the_broker_is_back
        with pytest.raises(UserError, match=r"^10 messages never reached .*refused"):
            run_on_file(clip, output)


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
