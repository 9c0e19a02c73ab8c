"""Running the appliance as a user does, and the cameras and clips to run it on."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from types import SimpleNamespace

import cv2
import numpy as np

from edge import gstreamer
from edge.decode import Detections
from edge.errors import UserError
from edge.picture import BGR, Picture
from edge.sources import ways
from edge.sources.capture import Capture
from tests.support.models import scene
from tests.support.needs import ROOT, require
from tests.support.servers import PATIENCE, wait_until

SCRIPT = str(ROOT / "edge" / "run_camera.py")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def require_gstreamer():
    """`gi` is built for the system's Python, so a separate Python 3.6 may go without it even in CI."""
    import pytest

    if sys.version_info < (3, 7) and not gstreamer.load():
        pytest.skip("this Python 3.6 has no gi")
    require(gstreamer.has_elements("x264enc", "avdec_h264", "h264parse"), "run .ci/install-media-tools")


def write_clip(path, frames=12, size_wh=(96, 64), fps=10):
    """An .avi file of the scene that the test model finds."""
    writer = cv2.VideoWriter(str(path), int.from_bytes(b"MJPG", "little"), fps, size_wh)
    for number in range(frames):
        writer.write(scene(*size_wh, seed=number))
    writer.release()
    return path


def read_video(path):
    video = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG)
    return [bgr for _, bgr in iter(lambda: _next_frame(video), None)]


def _next_frame(video):
    found, bgr = video.read()
    return (found, bgr) if found else None


def http_get(port, path, **headers):
    """(status, body) from our own server."""
    request = urllib.request.Request("http://127.0.0.1:{}{}".format(port, path), headers=headers)
    try:
        with _DIRECT.open(request, timeout=PATIENCE) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read()


class Appliance:
    """edge/run_camera.py in a process of its own, with no display and nothing on its path."""

    def __init__(self, *arguments, cwd, env=None, read_output=True, prelude=None):
        unset = ("PYTHONPATH", "DISPLAY", "YOLOV7SD_TOKEN")
        inherited = {name: value for name, value in os.environ.items() if name not in unset}
        program = [SCRIPT]
        if prelude:
            program = [
                "-c",
                "{}\nimport runpy; runpy.run_path({!r}, run_name='__main__')".format(prelude, SCRIPT),
            ]
            inherited["PYTHONPATH"] = str(ROOT)
        self.process = subprocess.Popen(
            [sys.executable, *program, *map(str, arguments)],
            cwd=str(cwd),
            env=dict(inherited, LC_ALL="C.UTF-8", no_proxy="127.0.0.1", **(env or {})),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self._lines, self._messages = [], []
        pipes = [(self.process.stderr, self._messages)] + [(self.process.stdout, self._lines)] * read_output
        self._readers = [threading.Thread(target=_collect, args=pair, daemon=True) for pair in pipes]
        for reader in self._readers:
            reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.wait()
        self.process.stdout.close()
        self.process.stderr.close()

    @property
    def records(self):
        return [json.loads(line) for line in list(self._lines)]

    @property
    def log(self):
        return "".join(self._messages)

    @property
    def port(self):
        return int(self.wait_for_log(r"live page at http://[^ ]*:(\d+)/").group(1))

    def wait_for_log(self, pattern):
        return wait_until(
            lambda: re.search(pattern, self.log), lambda: "{} in:\n{}".format(pattern, self.log)
        )

    def wait_for_record(self, **fields):
        """The first record from now on that has these fields."""
        start = len(self._lines)

        def find():
            records = map(json.loads, self._lines[start:])
            return next((record for record in records if all(record[k] == fields[k] for k in fields)), None)

        return wait_until(find, lambda: "a record with {}; the log:\n{}".format(fields, self.log))

    def wait(self):
        status = self.process.wait(PATIENCE)
        for reader in self._readers:
            reader.join(PATIENCE)
        return status

    def stop(self, number=signal.SIGTERM):
        """The exit status. It is 128 + `number` if the appliance had to be cut short at its time limit."""
        self.process.send_signal(number)
        return self.wait()


def _collect(pipe, lines):
    for line in pipe:
        lines.append(line.decode("utf-8"))


class FakeCamera:
    """Stands in for whatever is under a live source. Each connection follows the next of `scripts`."""

    def __init__(self, *scripts, fps=50, size_wh=(96, 64)):
        self.scripts = list(
            scripts
        )  # "refuse", "block open", "block read", "block close", "end"; then it works
        self.fps = fps
        self.size_wh = size_wh
        self.connections = self.open_now = self.frames = 0
        self.unblock = threading.Event()


class _FakeCapture(Capture):
    def __init__(self, camera):
        super().__init__("a stand-in")
        self._camera = camera
        self._script = camera.scripts.pop(0) if camera.scripts else ""
        self._frames = 0
        self.fps = camera.fps

    def open(self):
        self._camera.connections += 1
        self._camera.open_now += 1
        if self._script == "refuse":
            raise UserError("refused")
        if self._script == "block open":
            self._camera.unblock.wait()

    def read(self):
        time.sleep(1 / self.fps)
        self._frames += 1
        if self._frames > 3 and self._script == "block read":
            self._camera.unblock.wait()
        if self._frames > 3 and self._script:
            return None
        self._camera.frames += 1
        return Picture(BGR, (scene(*self._camera.size_wh, seed=self._camera.frames),)), 0.0

    def close(self):
        if self._script == "block close":
            self._camera.unblock.wait()
        self._camera.open_now -= 1


def plug_in(set_attribute, cameras):
    """Serve the sources named in `cameras` from FakeCameras. `set_attribute` is monkeypatch's, or setattr."""
    real = ways.captures_for

    def captures_for(source, location):
        return [_FakeCapture(cameras[location])] if location in cameras else real(source, location)

    set_attribute(ways, "captures_for", captures_for)


def fake_camera_prelude(*scripts):
    """For an Appliance: /dev/video0 is a FakeCamera."""
    return (
        "from tests.support.appliance import *; plug_in(setattr, {{'/dev/video0': FakeCamera(*{})}})".format(
            scripts
        )
    )


class FakeDetector:
    """Finds one box in any picture, after calling `work(picture)`."""

    def __init__(self, work=None, concurrency=1, class_names=("thing",)):
        self.info = SimpleNamespace(class_names=class_names)
        self.concurrency = concurrency
        self._work = work

    def detect_burst(self, pictures):
        return map(self.detect_timed, pictures)

    def detect_timed(self, picture):
        if self._work:
            self._work(picture)
        box = np.array([[0.25, 0.4, 0.75, 0.8]], np.float32) * np.float32(picture.size_wh * 2)
        return Detections(box, np.array([0.9], np.float32), np.zeros(1, np.int32)), {"network": 0.001}


@contextlib.contextmanager
def running(sources, outputs, detector=None):
    """The loop on a thread for the length of a `with` block, which gets its RunStats."""
    from edge.loop import run_loop
    from edge.sources.intake import Intake

    def run():
        with contextlib.suppress(Exception):  # raised below
            run_loop(detector or FakeDetector(), intake, outputs)

    with Intake(sources) as intake:
        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield intake.stats
        finally:
            intake.stop.request()
            thread.join()
            intake.stop.raise_failure()
