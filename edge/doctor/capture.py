"""OpenCV, GStreamer and the cameras. No camera is opened, as a running appliance may hold it."""

import os
import re
from typing import Iterator

from edge import gstreamer
from edge.board import sysfs
from edge.board.identity import in_container, read_board
from edge.doctor.finding import FAIL, NOTE, OK, Finding
from edge.sources.cameras import Camera, list_cameras

# Package: the elements of it that sources use.
_ELEMENTS = {
    "gstreamer1.0-plugins-base": ("appsink", "decodebin", "videoconvert"),
    "gstreamer1.0-plugins-good": ("v4l2src", "jpegdec", "rtspsrc"),
    "gstreamer1.0-plugins-bad": ("h264parse",),
    "gstreamer1.0-libav": ("avdec_h264",),
}
_JETSON_ELEMENTS = ("nvarguscamerasrc", "nvvidconv", "nvv4l2decoder")


def opencv() -> Iterator[Finding]:
    on_jetson = read_board() is not None
    try:
        import cv2
    except ImportError as error:
        command = "sudo apt install libopencv-python" if on_jetson else "pip install opencv-python-headless"
        yield Finding(FAIL, "OpenCV", "does not load ({})".format(error), "run `{}`".format(command))
        return
    has_gstreamer = re.search(r"GStreamer:\s+YES", cv2.getBuildInformation())
    origin = os.path.dirname(cv2.__file__)
    detail = "{} from {}, {} GStreamer".format(
        cv2.__version__, origin, "with" if has_gstreamer else "without"
    )
    if on_jetson and not has_gstreamer:
        cure = "this is not JetPack's own: run `pip uninstall opencv-python opencv-python-headless`"
        yield Finding(NOTE, "OpenCV", detail, cure)
    else:
        yield Finding(OK, "OpenCV", detail)


def pipelines() -> Iterator[Finding]:
    on_jetson = read_board() is not None
    gst = gstreamer.load()
    if gst is None:
        cure = (
            "run `sudo apt install python3-gi gir1.2-gst-plugins-base-1.0`, and use the system's python3 or "
            "a virtual environment made from it with --system-site-packages"
        )
        if os.environ.get(gstreamer.DISABLE_VARIABLE):
            cure = "unset " + gstreamer.DISABLE_VARIABLE
        loss = "no CSI camera or hardware decoder" if on_jetson else "OpenCV reads cameras and streams"
        yield Finding(FAIL if on_jetson else NOTE, "GStreamer", "not available to Python, so " + loss, cure)
        return
    yield Finding(OK, "GStreamer", "{}.{}.{}".format(*gst.version()))
    for package, elements in _ELEMENTS.items():
        missing = [name for name in elements if not gstreamer.has_elements(name)]
        if missing:
            yield Finding(
                NOTE, "GStreamer", "lacks " + ", ".join(missing), "run `sudo apt install {}`".format(package)
            )
    missing = [name for name in _JETSON_ELEMENTS if on_jetson and not gstreamer.has_elements(name)]
    if missing:
        # GStreamer remembers a plugin that once failed to load, and does not try it again.
        cure = "run `sudo apt install nvidia-l4t-gstreamer`, then `rm -r ~/.cache/gstreamer-1.0`"
        if in_container():
            cure = "on the host, install nvidia-l4t-gstreamer, then run `docker volume rm yolov7sd-cache`"
        yield Finding(FAIL, "GStreamer", "lacks NVIDIA's " + ", ".join(missing), cure)


def cameras() -> Iterator[Finding]:
    found = list_cameras()
    if not found:
        cure = "connect one (CSI only with the power off), or give --source a video or a stream"
        if in_container():
            cure += "; a container sees only cameras that were there when it started"
        yield Finding(NOTE, "Camera", "none found", cure)
    yield from map(_camera, found)


def _camera(camera: Camera) -> Finding:
    csi = camera.csi_sensor is not None
    source = "csi://{}".format(camera.csi_sensor) if csi else camera.device
    detail = "{}: {}".format(source, camera.name)
    if not os.access(str(sysfs.ROOT / camera.device[1:]), os.R_OK | os.W_OK):
        cure = "run `sudo usermod -aG video $USER`, then log in again"
        return Finding(FAIL, "Camera", detail + "; permission denied", cure)
    if csi and not sysfs.find("tmp/argus_socket"):
        cure = "run `sudo systemctl restart nvargus-daemon` on the host"
        if in_container():
            cure += ", and start the container with docker/jetson.sh"
        return Finding(FAIL, "Camera", detail + "; /tmp/argus_socket is missing", cure)
    return Finding(OK, "Camera", detail)
