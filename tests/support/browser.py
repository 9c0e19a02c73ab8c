"""Headless Chromium, driven through ChromeDriver's HTTP protocol."""

import base64
import contextlib
import http.client
import json
import os
import shutil
import subprocess

from tests.support.needs import require
from tests.support.servers import free_port, is_listening, wait_until

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,900",
]


class Browser:
    def __init__(self, port):
        self._port = port
        self._path = "/session"
        options = {"binary": shutil.which("chromium"), "args": FLAGS + ["--no-sandbox"] * (os.geteuid() == 0)}
        wanted = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}}
        self._path += "/" + self.call("POST", "", capabilities={"alwaysMatch": wanted})["sessionId"]

    def call(self, method, path, **fields):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=90)) as driver:
            driver.request(method, self._path + path, json.dumps(fields) if fields else None)
            response = driver.getresponse()
            value = json.loads(response.read().decode())["value"]
        assert response.status == 200, value
        return value

    def visit(self, url):
        self.call("POST", "/url", url=url)

    def evaluate(self, expression):
        return self.call("POST", "/execute/sync", script="return " + expression, args=[])

    def console(self):
        return [entry["message"] for entry in self.call("POST", "/se/log", type="browser")]

    def screenshot(self):
        return base64.b64decode(self.call("GET", "/screenshot"))


@contextlib.contextmanager
def open_browser():
    require(
        shutil.which("chromium") and shutil.which("chromedriver"), "run .ci/install-media-tools for Chromium"
    )
    port = free_port()
    with subprocess.Popen(["chromedriver", "--silent", "--port={}".format(port)]) as driver:
        try:
            wait_until(lambda: is_listening(port), "ChromeDriver")
            browser = Browser(port)
            try:
                yield browser
            finally:
                browser.call("DELETE", "")
        finally:
            driver.terminate()
