"""The GStreamer pipelines that can read a source, best first."""

import os
import re
from fractions import Fraction
from typing import List, NamedTuple

from edge import gstreamer
from edge.addresses import parse_url, scheme_of
from edge.errors import UserError
from edge.sources.cameras import csi_sensor_of
from edge.sources.source import CSI, DEVICE, PIPELINE, STREAM, Settings, Source

SINK = "yolov7sd_sink"
DECODER = "yolov7sd_decoder"

_DECODE = "decodebin name=" + DECODER
_SOFTWARE_TAIL = "videoconvert ! video/x-raw,format=(string){BGRx,BGR}"
# The detector reads NV12 as BT.601 in limited range. nvvidconv writes that, though its caps may not say so.
_NV12_IF_BT601 = ";video/x-raw,format=NV12,colorimetry=bt601"
# nvvidconv's flip-method. Quarter turns also change the size, and are left to `adjust`.
_HARDWARE_FLIPS = {"180": 2, "horizontal": 4, "vertical": 6}


class Recipe(NamedTuple):
    label: str
    description: str
    properties: gstreamer.Properties
    hardware: bool = False
    does_flip: bool = False
    remote: bool = False  # it may be unreachable, so wait for a first picture only once data arrives
    paced: bool = False  # it can arrive faster than it plays


def recipes_for(source: Source, location: str) -> List[Recipe]:
    """Empty where OpenCV is the better way, or the only one."""
    if source.kind == CSI:
        return [_csi(source, int(location))]
    if source.kind == PIPELINE:
        return [_own_pipeline(source, location)]
    if source.kind == DEVICE:
        return _camera(source, location)
    if source.kind == STREAM:
        return _stream(source, location)
    # Loading GStreamer takes longer than a short clip, so first look for a Jetson more cheaply.
    from edge.board.identity import read_board

    if scheme_of(location) or not read_board() or not _has_hardware():
        return []
    return [
        _recipe(source, "the hardware decoder", "filesrc name=source ! " + _DECODE, True, location=location)
    ]


def is_playlist(source: Source) -> bool:
    """HLS, which arrives in bursts of several seconds."""
    return source.kind == STREAM and ".m3u8" in source.locations[0].lower()


def _has_hardware() -> bool:
    return gstreamer.has_elements("nvvidconv", "nvv4l2decoder")


def _recipe(source: Source, label: str, head: str, hardware: bool, **source_properties: object) -> Recipe:
    flip_method = _HARDWARE_FLIPS.get(source.settings.flip) if hardware else None
    tail = _SOFTWARE_TAIL
    if hardware:
        converter = "nvvidconv flip-method={}".format(flip_method) if flip_method else "nvvidconv"
        tail = converter + " ! video/x-raw,format=NV12"
    properties = {name.replace("_", "-"): value for name, value in source_properties.items()}
    description = " ! ".join([head, tail, _sink(source)])
    return Recipe(label, description, {"source": properties}, hardware, bool(flip_method))


def _sink(source: Source) -> str:
    buffering = "drop=true max-buffers=1" if source.live else "max-buffers=2"
    return "appsink name={} {} sync=false enable-last-sample=false".format(SINK, buffering)


def _rate(fps: float) -> str:
    rate = Fraction(fps).limit_denominator(1001)
    return "{}/{}".format(rate.numerator, rate.denominator)


def _csi(source: Source, sensor: int) -> Recipe:
    if not gstreamer.has_elements("nvarguscamerasrc", "nvvidconv"):
        raise UserError(
            "a CSI camera needs a Jetson with python3-gi and GStreamer's nvarguscamerasrc; "
            "`yolov7sd doctor` says which is missing"
        )
    width, height, fps = source.settings.width, source.settings.height, source.settings.fps
    # With one side given, `adjust` scales the picture and keeps its shape.
    size = (width, height) if width and height else (1280, 720)
    head = (
        "nvarguscamerasrc sensor-id={} ! video/x-raw(memory:NVMM),format=NV12,width={},height={},framerate={}"
    )
    # Sensors have a lowest rate. Below it, `adjust` skips frames.
    return _recipe(source, "Argus", head.format(sensor, *size, _rate(max(fps or 30, 10))), True)


def _camera(source: Source, device: str) -> List[Recipe]:
    if not os.path.exists(device):
        raise UserError("no such device: check the cable, and that a container was given it")
    if not os.access(device, os.R_OK | os.W_OK):
        raise UserError("permission denied: add this user to the group `video`")
    sensor = csi_sensor_of(device)
    recipes = [] if sensor is None else [_csi(source, sensor)]  # as a V4L2 device it gives only raw Bayer
    if not gstreamer.has_elements("v4l2src", "jpegdec", "videoconvert"):
        return recipes

    def add(label: str, steps: str, hardware: bool = False) -> None:
        recipes.append(_recipe(source, label, "v4l2src name=source " + steps, hardware, device=device))

    mode = _camera_mode(source.settings)
    if sensor is None:
        if _has_hardware():
            add("MJPEG in hardware", "io-mode=2 ! image/jpeg,{} ! nvv4l2decoder mjpeg=1".format(mode), True)
        add("MJPEG", "! image/jpeg,{} ! jpegdec".format(mode))
    add("raw video", "! video/x-raw," + mode)
    add("any mode", "! " + _DECODE)
    return recipes


def _camera_mode(settings: Settings) -> str:
    """v4l2src takes the largest mode that fits, so the default is bounded: 720p, at a usable rate."""
    free = settings.width or settings.height
    return "width=(int){},height=(int){},framerate=(fraction){}".format(
        settings.width or ("[1,8192]" if free else "[1,1280]"),
        settings.height or ("[1,8192]" if free else "[1,720]"),
        "[{},1000/1]".format(_rate(settings.fps or 15)),
    )


def _stream(source: Source, location: str) -> List[Recipe]:
    url = parse_url(location)
    properties = {"location": url.text(with_login=False)}
    if url.user or url.password:
        properties.update(user_id=url.user, user_pw=url.password)
    if url.scheme.startswith("rtsp"):
        # TCP, because lost UDP packets smear the picture, and UDP does not reach into a container.
        element = "rtspsrc"
        settings = "protocols=tcp latency=100 ! application/x-rtp,media=video"
    elif url.scheme.startswith("http"):
        element = "souphttpsrc"
        settings = "retries=0" if is_playlist(source) else "retries=0 is-live=true do-timestamp=true"
    else:
        return []
    hardware = _has_hardware()
    if not gstreamer.has_elements(element, "h264parse") or not (
        hardware or gstreamer.has_elements("avdec_h264")
    ):
        return []
    head = "{} name=source {} ! {}".format(element, settings, _DECODE)
    ways = [("the hardware decoder", True)] * hardware + [("a software decoder", False)]
    return [
        _recipe(source, "{} and {}".format(element, decoder), head, in_hardware, **properties)._replace(
            remote=True, paced=is_playlist(source)
        )
        for decoder, in_hardware in ways
    ]


def _own_pipeline(source: Source, text: str) -> Recipe:
    if gstreamer.load() is None:
        raise UserError("a pipeline needs GStreamer's Python bindings: install python3-gi")
    head = re.sub(r"!\s*appsink\b[^!]*$", "", text.strip())
    in_device_memory = re.search(r"(^|!)\s*(nv\w+[^!]*|[^!]*memory:NVMM[^!]*)$", head)
    if in_device_memory and gstreamer.has_elements("nvvidconv"):
        tail = "nvvidconv ! video/x-raw,format=NV12"
    elif "nvvidconv" in head:
        tail = "videoconvert ! video/x-raw,format=(string){BGRx,BGR,NV12}"
    else:
        tail = _SOFTWARE_TAIL + _NV12_IF_BT601
    return Recipe("your pipeline", " ! ".join([head, tail, _sink(source)]), {}, paced=source.live)
