import contextlib
import http.client
import json
import socket
import time

import cv2
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from waitress.trigger import trigger

from edge import frames
from edge.addresses import parse_url
from edge.errors import UserError
from edge.outputs import site
from edge.outputs.web import Web
from edge.sources.source import Request, parse_sources
from tests.support.appliance import FakeDetector, http_get, running
from tests.support.servers import free_port, is_listening, stuck_viewer, wait_until

URL = "rtsp://camera"
AWKWARD = 'a "b"\\ <i>猫'


@contextlib.contextmanager
def serving(token=None):
    port = free_port()
    sources = parse_sources([Request(URL, name=AWKWARD)])
    with running(
        sources, [Web(parse_url("http://:{}".format(port)), token)], FakeDetector(class_names=[AWKWARD])
    ) as stats:
        wait_until(lambda: is_listening(port), "the server")
        yield port, stats
    assert not is_listening(port)


def decode(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)


def test_health_and_metrics_follow_the_camera_and_nothing_is_drawn_unwatched(camera, monkeypatch):
    monkeypatch.setattr(frames.Result, "annotated", None)
    fake = camera(URL, "block open")
    with serving() as (port, stats):
        assert http_get(port, "/healthz")[0] == 503
        fake.unblock.set()
        wait_until(lambda: stats.processed > 3, "frames")
        assert http_get(port, "/healthz")[0] == 200
        families = text_string_to_metric_families(http_get(port, "/metrics")[1].decode())
        samples = {sample.name: sample for family in families for sample in family.samples}
        assert json.loads(http_get(port, "/status")[1].decode())["sources"][0]["counts"] == {AWKWARD: 1}
    assert samples["yolov7sd_detections_total"].labels == {"source": AWKWARD, "label": AWKWARD}
    assert samples["yolov7sd_frames_total"].value > 3 and samples["yolov7sd_source_up"].value == 1
    assert samples["yolov7sd_latency_seconds_count"].value > 0 < samples["yolov7sd_fps"].value


def test_no_thread_wakes_the_server_through_a_closed_descriptor(camera, monkeypatch):
    was_open, pull = [], trigger.pull_trigger

    def late_pull(self):
        time.sleep(0.05)  # lets the server's thread finish first
        was_open.append(bool(self._fds))
        pull(self)

    monkeypatch.setattr(trigger, "pull_trigger", late_pull)
    camera(URL)
    with contextlib.ExitStack() as viewers, serving() as (port, _):
        assert b"200 OK" in viewers.enter_context(stuck_viewer(port)).recv(20)
    assert set(was_open) == {True}


def test_stuck_viewers_starve_nobody_and_their_places_come_back(camera):
    camera(URL, size_wh=(320, 240))
    with serving() as (port, stats), contextlib.ExitStack() as viewers:
        for _ in range(site.MAX_STREAMS):
            assert b"200 OK" in viewers.enter_context(stuck_viewer(port)).recv(20)
        assert b"503" in viewers.enter_context(stuck_viewer(port)).recv(20)
        for _ in range(30):
            viewers.enter_context(stuck_viewer(port, "/frame/0.jpg"))
        processed = stats.processed
        wait_until(lambda: stats.processed > processed + 20, "the loop to go on")
        assert [http_get(port, path)[0] for path in ("/", "/healthz", "/metrics")] == [200] * 3
        assert decode(http_get(port, "/frame/0.jpg")[1]).shape == (240, 320, 3)
        viewers.close()

        def watch():
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", "/stream/0.mjpg")
                response = connection.getresponse()
                if response.status != 200:
                    return None
                headers = [response.readline() for _ in range(4)]
                return response.read(int(headers[2].split(b":")[1]))

        assert decode(wait_until(watch, "a free place")).shape == (240, 320, 3)


def test_a_token_guards_every_path(camera):
    camera(URL)
    with serving(token="a+b") as (port, _):
        for path in ("/", "/status", "/healthz", "/metrics", "/frame/0.jpg", "/stream/0.mjpg", "/absent"):
            assert http_get(port, path)[0] == http_get(port, path + "?token=%C3%BC")[0] == 401
        assert http_get(port, "/?token=a%2Bb")[0] == http_get(port, "/?token=a+b")[0] == 200
        assert http_get(port, "/metrics", Authorization="Bearer a+b", Host="board.local")[0] == 200
        assert http_get(port, "/frame/1.jpg?token=a+b")[0] == 404


def test_without_a_token_only_loopback_names_are_served(camera):
    camera(URL)
    with serving() as (port, _):
        assert [http_get(port, "/", Host=host)[0] for host in ("localhost:1", "[::1]:1", "example.test")] == [
            200,
            200,
            403,
        ]


def test_a_port_in_use_is_a_clear_error(camera):
    camera(URL)
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        taken.listen()
        web = Web(parse_url("http://127.0.0.1:{}".format(taken.getsockname()[1])), None)
        with pytest.raises(UserError, match=r"cannot listen on .*Address already in use"):
            web.open(None, None)
