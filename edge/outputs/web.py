"""The HTTP server behind the live page, /healthz and /metrics."""

import ipaddress
import logging
import socket
import threading
import time
from typing import TYPE_CHECKING, Any, Dict, Optional

from edge.addresses import Url
from edge.errors import UserError
from edge.frames import Result
from edge.outputs.output import Output
from edge.run_stats import RunStats
from edge.stopping import POLL_SECONDS, Stop, join_until

if TYPE_CHECKING:
    from edge.outputs.site import Site

log = logging.getLogger("yolov7sd")

DEFAULT_PORT = 8080
SPARE_THREADS = 4  # which no viewer can hold
BUFFER_BYTES = 128 * 1024  # about a frame: what a slow viewer can fall behind by, twice over
STUCK_VIEWER_SECONDS = 20
_TCP_USER_TIMEOUT = 18  # some builds of Python lack the name


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Web(Output):
    needs_pictures = True

    def __init__(self, url: Url, token: Optional[str]) -> None:
        self._host = url.host or "127.0.0.1"
        self.port = DEFAULT_PORT if url.port is None else url.port
        self.name = "http://{}:{}".format(self._host, self.port)
        if url.user or url.password or url.rest not in ("", "/"):
            raise UserError("the live page takes only an address to listen on, such as " + self.name)
        if not token and not is_loopback(self._host):
            raise UserError(
                "{} would show the cameras to the whole network: "
                "set YOLOV7SD_TOKEN or --token to a secret that viewers must give".format(self.name)
            )
        self._token = token
        self._site: Optional[Site] = None
        self._server: Any = None
        self._thread: Optional[threading.Thread] = None

    def open(self, stats: RunStats, stop: Stop) -> None:
        import waitress

        from edge.outputs import site

        listener = self._listen()
        self._site = site.Site(stats, self._token)
        logging.getLogger("waitress").setLevel(logging.CRITICAL)  # it logs each viewer that leaves
        self._channels: Dict[int, Any] = {}
        self._server = waitress.create_server(
            self._site.app,
            map=self._channels,
            sockets=[listener],
            threads=site.MAX_STREAMS + site.MAX_WAITING + SPARE_THREADS,
            outbuf_high_watermark=BUFFER_BYTES,
            connection_limit=200,
            channel_timeout=STUCK_VIEWER_SECONDS,
            cleanup_interval=STUCK_VIEWER_SECONDS // 4,
            max_request_body_size=1024,
            max_request_header_size=16 * 1024,
            clear_untrusted_proxy_headers=True,
            ident="yolov7sd",
        )
        self._thread = stop.spawn(self.name, self._serve)
        hint = " (add ?token= and your token)" if self._token else ""
        log.info("live page at http://%s:%d/%s", self._host, self.port, hint)

    def write(self, result: Result) -> None:
        if self._site:
            self._site.add(result)

    def close(self) -> None:
        if self._site and self._thread:
            self._site.closed = True
            self._server.pull_trigger()
            join_until([self._thread], time.monotonic() + 3 * POLL_SECONDS)
            self._server.task_dispatcher.shutdown(timeout=4 * POLL_SECONDS)
            # Last, because a thread that pulls a closed trigger writes to whatever took its descriptor.
            if not (self._thread.is_alive() or self._server.task_dispatcher.threads):
                self._server.trigger.close()

    def _serve(self) -> None:
        from waitress import wasyncore

        assert self._site
        while not self._site.closed:
            wasyncore.loop(timeout=1, use_poll=True, map=self._channels, count=1)
        for channel in list(self._server.active_channels.values()):
            channel.handle_close()
        wasyncore.dispatcher.close(self._server)  # the listener alone

    def _listen(self) -> socket.socket:
        host = self._host.strip("[]")
        listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            # Connections inherit these two. The second has the kernel drop a viewer that stops reading.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
            listener.setsockopt(socket.IPPROTO_TCP, _TCP_USER_TIMEOUT, 1000 * STUCK_VIEWER_SECONDS)
            listener.bind((host, self.port))
        except OSError as error:
            listener.close()
            message = "cannot listen on {}: {}; give another address, such as --output http://127.0.0.1:{}"
            raise UserError(message.format(self.name, error.strerror, self.port % 65535 + 1)) from None
        self.port = listener.getsockname()[1]
        return listener
