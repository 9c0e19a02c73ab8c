"""What the HTTP server answers."""

import hmac
import re
import threading
from pathlib import Path
from typing import Any, Iterator, Optional

from flask import Flask, Response, abort, jsonify, request
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from edge.board.telemetry import hottest_celsius
from edge.frames import Result
from edge.outputs.metrics import Metrics
from edge.outputs.preview import Preview
from edge.outputs.web import is_loopback
from edge.run_stats import RunStats

# Each of these holds a server thread, so their number is bounded.
MAX_STREAMS = 12
MAX_WAITING = 12
WAIT_SECONDS = 0.3

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; img-src 'self' blob: data:; connect-src 'self'; "
    "script-src 'unsafe-inline'; style-src 'unsafe-inline'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_PART = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n--frame\r\n"


class Site:
    def __init__(self, stats: RunStats, token: Optional[str]) -> None:
        self.closed = False
        self._stats = stats
        self._token = token
        self._metrics = Metrics(stats)
        self._previews = [Preview() for _ in stats.sources]
        self._streams = threading.BoundedSemaphore(MAX_STREAMS)
        self._waiting = threading.BoundedSemaphore(MAX_WAITING)
        self._html = Path(__file__).with_name("page.html").read_bytes()
        self.app = Flask(__name__, static_folder=None)
        self.app.before_request(self._check_access)
        self.app.after_request(self._add_headers)
        self.app.add_url_rule("/", view_func=self._page)
        self.app.add_url_rule("/status", view_func=self._status)
        self.app.add_url_rule("/healthz", view_func=self._health)
        self.app.add_url_rule("/metrics", view_func=self._prometheus)
        self.app.add_url_rule("/frame/<int:position>.jpg", view_func=self._frame)
        self.app.add_url_rule("/stream/<int:position>.mjpg", view_func=self._stream)

    def add(self, result: Result) -> None:
        self._metrics.add(result)
        self._previews[result.frame.source.position].update(result)

    def _check_access(self) -> Optional[Response]:
        if not self._token:
            # Any web site can point a name of its own at 127.0.0.1, and so read what is served there.
            if is_loopback(re.sub(r":\d+$", "", request.headers.get("Host", "localhost"))):
                return None
            return _text("Without a token, this page answers only as localhost or 127.0.0.1.", 403)
        # In a query, a + that nobody escaped has become a space.
        in_query = request.args.get("token", "")
        in_header = request.headers.get("Authorization", "").partition("Bearer ")[2]
        for given in (in_header, in_query, in_query.replace(" ", "+")):
            if hmac.compare_digest(given.encode(), self._token.encode()):
                return None
        refusal = _text("This needs the token: add ?token=... to the address, or send it as a Bearer.", 401)
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal

    def _add_headers(self, response: Response) -> Response:
        response.headers.extend(_HEADERS)
        return response

    def _page(self) -> Response:
        return Response(self._html, mimetype="text/html")

    def _status(self) -> Response:
        stages = list(self._stats.recent_stage_seconds().items())
        return jsonify(sources=self._stats.summaries(), stages=stages, celsius=hottest_celsius())

    def _health(self) -> Any:
        sources = self._stats.summaries()
        down = [source["name"] for source in sources if not (source["healthy"] or source["finished"])]
        if not any(source["healthy"] for source in sources):
            return jsonify(status="down", down=down), 503
        return jsonify(status="degraded" if down else "ok", down=down)

    def _prometheus(self) -> Response:
        return Response(generate_latest(self._metrics.registry), content_type=CONTENT_TYPE_LATEST)

    def _preview(self, position: int) -> Preview:
        if position >= len(self._previews):
            abort(404)
        return self._previews[position]

    def _frame(self, position: int) -> Response:
        """The page asks for each picture once it has shown the last, so it cannot fall behind."""
        preview, seen = self._preview(position), request.args.get("after", 0, type=int)
        if not self._waiting.acquire(blocking=False):
            return _text("Too many viewers are waiting.", 503)
        try:
            found = preview.jpeg_other_than(seen, WAIT_SECONDS)
        finally:
            self._waiting.release()
        if found is None:
            return Response(status=204)
        return Response(found[1], mimetype="image/jpeg", headers={"X-Frame": str(found[0])})

    def _stream(self, position: int) -> Response:
        parts = self._parts(self._preview(position))
        if not self._streams.acquire(blocking=False):
            return _text("There are {} streams open already.".format(MAX_STREAMS), 503)
        response = Response(parts, mimetype="multipart/x-mixed-replace; boundary=frame")
        response.call_on_close(self._streams.release)
        return response

    def _parts(self, preview: Preview) -> Iterator[bytes]:
        # Only a write shows that a viewer has left, so something is sent even while the camera is away.
        serial, jpeg = 0, b""
        yield b"--frame\r\n"
        idle_rounds = 0
        while not self.closed:
            found = preview.jpeg_other_than(serial, WAIT_SECONDS)
            idle_rounds = 0 if found else idle_rounds + 1
            serial, jpeg = found or (serial, jpeg)
            if idle_rounds % 10 == 0:
                yield _PART % (len(jpeg), jpeg)


def _text(message: str, status: int) -> Response:
    return Response(message + "\n", status, mimetype="text/plain")
