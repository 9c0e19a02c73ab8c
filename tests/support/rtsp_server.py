"""A real RTSP server on loopback, as a script: GStreamer's, with a moving bright ball at /0, /1 and so on.

It prints "ready", then obeys lines on standard input: "size W H" changes the picture in mid-stream, and
"drop N" hangs up on the viewers of /N. It ends with its standard input.
"""

import argparse
import contextlib
import os
import re
import socket
import socketserver
import sys
import threading

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

ENCODERS = {
    "h264": "x264enc speed-preset=ultrafast tune=zerolatency threads=1 key-int-max={fps} "
    "! rtph264pay config-interval=-1",
    "h265": "x265enc speed-preset=ultrafast tune=zerolatency key-int-max={fps} "
    'option-string="log-level=none:pools=none:repeat-headers=1" ! h265parse ! rtph265pay config-interval=-1',
}
CAPS = "video/x-raw,format=I420,width={},height={},framerate={}/1"


class Relay(socketserver.ThreadingTCPServer):
    """Stands in front of the server to cut connections. Closing a client in the server can crash it."""

    allow_reuse_address = daemon_threads = True

    def __init__(self, port, server_port):
        super().__init__(("127.0.0.1", port), None)
        self._server_port = server_port
        self._viewers = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, viewer, _):
        def copy(source, target):
            with contextlib.suppress(OSError):
                for data in iter(lambda: source.recv(1 << 16), b""):
                    for stream in re.findall(rb"^PLAY rtsp://[^/]*/(\d+)", data):
                        self._viewers[stream.decode()] = viewer
                    target.sendall(data)
            with contextlib.suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)

        with socket.create_connection(("127.0.0.1", self._server_port)) as server:
            for end in (viewer, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=copy, args=(server, viewer), daemon=True).start()
            copy(viewer, server)

    def hang_up(self, stream):
        self._viewers.pop(stream).shutdown(socket.SHUT_RDWR)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--size", nargs=2, type=int, required=True)
    parser.add_argument("--fps", type=int, required=True)
    parser.add_argument("--codec", choices=ENCODERS, default="h264")
    parser.add_argument("--streams", type=int, default=1)
    parser.add_argument("--login", nargs=2)
    args = parser.parse_args()

    Gst.init([])
    server = GstRtspServer.RTSPServer(address="127.0.0.1", service="0")
    launch = (
        "( videotestsrc is-live=true pattern=ball ! video/x-raw,width=96,height=72 ! videoscale "
        '! capsfilter name=size caps="{}" ! {} name=pay0 '
        "audiotestsrc is-live=true wave=silence ! audio/x-raw,rate=8000 ! mulawenc ! rtppcmupay name=pay1 )"
    ).format(CAPS.format(*args.size, args.fps), ENCODERS[args.codec].format(fps=args.fps))
    if args.login:
        token = GstRtspServer.RTSPToken()
        token.set_string("media.factory.role", "viewer")
        auth = GstRtspServer.RTSPAuth()
        auth.add_basic(GstRtspServer.RTSPAuth.make_basic(*args.login), token)
        server.set_auth(auth)
    pipelines = []
    for stream in range(args.streams):
        factory = GstRtspServer.RTSPMediaFactory()
        factory.set_launch(launch)
        factory.set_shared(args.streams > 1)  # as with a real camera, a viewer joins between key frames
        factory.connect("media-configure", lambda _, media: pipelines.append(media))
        role = "viewer, media.factory.access=true, media.factory.construct=true"
        factory.add_role_from_structure(Gst.Structure.new_from_string(role))
        server.get_mount_points().add_factory("/{}".format(stream), factory)

    assert server.attach(None)
    relay = Relay(args.port, server.get_bound_port())
    GLib.timeout_add_seconds(2, lambda: server.get_session_pool().cleanup() >= 0)
    threading.Thread(target=GLib.MainLoop().run, daemon=True).start()
    print("ready", flush=True)

    for line in sys.stdin:
        command, *values = line.split()
        if command == "size":
            caps = Gst.Caps.from_string(CAPS.format(*values, args.fps))
            pipelines[-1].get_element().get_by_name("size").set_property("caps", caps)
        else:
            relay.hang_up(values[0])
    os._exit(0)


if __name__ == "__main__":
    main()
