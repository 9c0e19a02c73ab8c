"""The live page in a real browser, and the window on a real X server."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from PIL import ImageGrab

from edge.addresses import parse_url
from edge.drawing import class_colour
from edge.outputs import site
from edge.outputs.web import Web
from edge.sources.source import Request, parse_sources
from tests.support.appliance import FakeDetector, fake_camera_prelude, running
from tests.support.browser import open_browser
from tests.support.needs import require
from tests.support.servers import free_port, is_listening, wait_until

MARKUP = "<img src=x onerror=document.title=1>猫"


def test_the_page_plays_shows_its_figures_as_text_and_loads_nothing_from_outside(camera, monkeypatch):
    monkeypatch.setattr(site, "hottest_celsius", lambda: 47.5)
    camera("rtsp://one", fps=10, size_wh=(320, 180))
    camera("rtsp://me:hunter2@two", *["refuse"] * 999)
    sources = parse_sources([Request("rtsp://one", name=MARKUP), "rtsp://me:hunter2@two"])
    port = free_port()
    origin = "http://127.0.0.1:{}".format(port)
    with open_browser() as browser:
        with running(sources, [Web(parse_url(origin), "s3cret")], FakeDetector(class_names=[MARKUP])):
            wait_until(lambda: is_listening(port), "the server")
            browser.visit(origin + "/?token=s3cret")
            picture = "document.querySelector('main img')"
            wait_until(lambda: browser.evaluate(picture + "?.naturalWidth") == 320, "a picture")
            first = browser.evaluate(picture + ".src")
            wait_until(lambda: browser.evaluate(picture + ".src") != first, "the next picture")
            text = browser.evaluate("document.body.innerText")
            loaded = browser.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
            assert browser.evaluate("[document.title, document.images.length]") == ["yolov7sd", 2]
            assert browser.console() == []
        wait_until(lambda: "No answer" in browser.evaluate("document.body.innerText"), "the page to notice")
    for shown in ["1 " + MARKUP, "FPS", "Latency", "Dropped", "47.5 °C", "offline", "me:***@two", "refused"]:
        assert shown in text
    assert "hunter2" not in text
    assert loaded and all(url.startswith(origin) for url in loaded)


@pytest.fixture
def display():
    require(shutil.which("Xvfb") and shutil.which("xdotool"), "run .ci/install-media-tools for Xvfb")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "320x240x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield ":" + server.stdout.readline().decode().strip()
        finally:
            server.terminate()


def test_with_a_display_the_default_is_a_window_that_q_closes(start, display):
    app = start("--source", 0, env={"DISPLAY": display}, prelude=fake_camera_prelude())

    def shows_a_box():
        screen = np.asarray(ImageGrab.grab(xdisplay=display))[..., ::-1]
        return (screen == class_colour(0)).all(axis=2).any()

    wait_until(shows_a_box, lambda: "a box on the screen; " + app.log)
    subprocess.check_call(
        ["xdotool", "mousemove", "40", "40", "key", "q"], env=dict(os.environ, DISPLAY=display)
    )
    assert app.wait() == 0, app.log
