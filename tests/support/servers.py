"""Real servers on loopback for the tests and the soak run: RTSP, MJPEG over HTTP, and Mosquitto."""

import base64
import contextlib
import http.server
import os
import shutil
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
from functools import lru_cache
from pathlib import Path

import cv2

from tests.support.models import scene

PATIENCE = 30  # seconds, for a loaded machine


def wait_until(condition, what, seconds=PATIENCE):
    """The first true value of `condition()`. `what` may be a function that describes the failure."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        value = condition()
        if value:
            return value
        time.sleep(0.02)
    raise AssertionError("waited {} s in vain for {}".format(seconds, what() if callable(what) else what))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@lru_cache(maxsize=None)
def rtsp_python():
    """A Python that has GStreamer's RTSP server, which need not be the one under test."""
    check = "import gi; gi.require_version('GstRtspServer', '1.0')"
    for python in (sys.executable, "/usr/bin/python3"):
        if os.path.exists(python) and not subprocess.call([python, "-c", check], stderr=subprocess.DEVNULL):
            return python
    return None


def mosquitto_program():
    return shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")


class _Process:
    process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None


class RtspServer(_Process):
    """Not started until `start`."""

    def __init__(self, fps=10, codec="h264", streams=1, login=()):
        self.port = free_port()
        self._arguments = ["--port", str(self.port), "--fps", str(fps), "--codec", codec]
        self._arguments += ["--streams", str(streams), *(["--login", *login] if login else [])]

    def url(self, stream=0, login=""):
        return "rtsp://{}127.0.0.1:{}/{}".format(login, self.port, stream)

    def start(self, size_wh=(160, 120)):
        script = str(Path(__file__).with_name("rtsp_server.py"))
        command = [rtsp_python(), script, *self._arguments, "--size", *map(str, size_wh)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        assert self.process.stdout.readline() == b"ready\n"
        return self

    def resize(self, width, height):
        self.process.stdin.write("size {} {}\n".format(width, height).encode())

    def hang_up(self, stream=0):
        self.process.stdin.write("drop {}\n".format(stream).encode())


def _self_signed(folder, address):
    certificate, key = str(folder / "broker.crt"), str(folder / "broker.key")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -addext subjectAltName=IP:{}"
    subprocess.check_call([*command.format(address).split(), "-keyout", key, "-out", certificate])
    return certificate, key


class Mosquitto(_Process):
    def __init__(self, folder, anonymous=True, tls_address=None):
        """With `tls_address`, `tls_port` listens too, under a self-signed `certificate` for that address."""
        self.port = free_port()
        self._config = Path(folder) / "mosquitto.conf"
        lines = [
            "user root",  # or Mosquitto, started by root, becomes a user who cannot read the folder
            "allow_anonymous {}".format(str(anonymous).lower()),
            "log_dest none",
        ]
        if tls_address:
            self.tls_port = next(port for port in iter(free_port, None) if port != self.port)
            self.certificate, key = _self_signed(Path(folder), tls_address)
            lines += ["listener {} 127.0.0.1".format(self.tls_port)]
            lines += ["certfile " + self.certificate, "keyfile " + key]
        self._config.write_text("\n".join([*lines, "listener {} 127.0.0.1\n".format(self.port)]))

    def start(self):
        self.process = subprocess.Popen([mosquitto_program(), "-c", str(self._config)])
        wait_until(lambda: is_listening(self.port), "Mosquitto")
        return self


@contextlib.contextmanager
def mjpeg_camera(login=None, fps=20):
    """An HTTP camera; yields its port. `login` is "user:password"."""
    jpeg = cv2.imencode(".jpg", scene(162, 122))[1].tobytes()
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
    stopping = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            allowed = (
                not login
                or self.headers["Authorization"] == "Basic " + base64.b64encode(login.encode()).decode()
            )
            self.send_response(200 if allowed else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with contextlib.suppress(OSError):
                while allowed and not stopping.wait(1 / fps):
                    self.wfile.write(part)

        def log_message(self, *_):
            pass

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            stopping.set()
            server.shutdown()


def stuck_viewer(port, path="/stream/0.mjpg"):
    """A socket that asks our own live page for video and never reads it."""
    viewer = socket.socket()
    viewer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    viewer.connect(("127.0.0.1", port))
    viewer.sendall("GET {} HTTP/1.1\r\nHost: localhost\r\n\r\n".format(path).encode())
    return viewer
