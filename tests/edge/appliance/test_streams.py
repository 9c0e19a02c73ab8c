"""Real RTSP and HTTP servers, read by the real program."""

import json
import signal
import time

import pytest

from tests.support.appliance import http_get
from tests.support.needs import require
from tests.support.servers import RtspServer, free_port, mjpeg_camera, rtsp_python, wait_until

PASSWORD = "s3cr@t/#9"


@pytest.fixture
def rtsp():
    require(rtsp_python(), "run .ci/install-media-tools for GStreamer's RTSP server")
    return RtspServer


def test_a_stream_survives_a_late_start_a_kill_a_freeze_and_new_sizes(start, rtsp, library):
    with rtsp() as server:
        app = start("--source", server.url(), "--output", "-", "--timeout", 1.5)
        app.wait_for_log("cannot open rtsp://.*tried " + library)
        server.start((160, 120))
        record = app.wait_for_record(width=160, height=120)
        assert abs(record["time"] - time.time()) < 30

        server.kill()
        app.wait_for_log("lost rtsp://")
        server.start((128, 96))
        app.wait_for_record(width=128, height=96)

        server.resize(192, 112)
        if library == "GStreamer":
            app.wait_for_record(width=192, height=112)
        else:  # current OpenCV scales to the size at which it connected
            later = app.wait_for_record()["frame"] + 10
            wait_until(lambda: app.records[-1]["frame"] > later, "frames of the new size")

        losses = app.log.count("lost rtsp://")
        server.freeze()
        wait_until(lambda: app.log.count("lost rtsp://") > losses, "the freeze to be noticed")
        server.thaw()
        app.wait_for_record(width=128, height=96)

        server.freeze()
        assert app.stop() == 0
    numbers = [record["frame"] for record in app.records]
    assert numbers == sorted(set(numbers))
    assert any(record["detections"] for record in app.records)
    assert "Traceback" not in app.log


def test_h265_with_a_login_beside_a_wrong_login_and_no_password_shows(start, rtsp, library):
    with rtsp(codec="h265", login=("admin", PASSWORD)).start() as server:
        wrong, right = server.url(login="admin:s3crwrong@"), server.url(login="admin:{}@".format(PASSWORD))
        app = start("--source", wrong, "--source", right, "--output", "-", "http://127.0.0.1:0")
        app.wait_for_record(source=server.url(login="admin:***@") + "#2", width=160)
        app.wait_for_log("cannot open .*" + {"GStreamer": "Unauthorized", "OpenCV": "the login"}[library])
        pages = [http_get(app.port, path)[1].decode() for path in ("/", "/status", "/metrics", "/healthz")]
        assert json.loads(pages[-1])["status"] == "degraded"
        assert app.stop(signal.SIGINT) == 0
    everything = "".join([app.log, json.dumps(app.records), *pages])
    assert "s3cr" not in everything and "/#9" not in everything


def test_an_http_camera_beside_a_dead_one(start, library):
    with mjpeg_camera(login="admin:" + PASSWORD) as port:
        dead = "http://127.0.0.1:{}/video?password=s3cret".format(free_port())
        alive = "http://admin:{}@127.0.0.1:{}/video".format(PASSWORD, port)
        app = start("--source", dead, alive, "--output", "-", "--max-frames", 5, "--flip", "clockwise")
        assert app.wait() == 0
    assert [(record["width"], record["height"]) for record in app.records] == [(122, 162)] * 5
    assert all(record["detections"][0]["label"] == "röd" for record in app.records)
    assert "using " + library in app.log and "s3cr" not in app.log
