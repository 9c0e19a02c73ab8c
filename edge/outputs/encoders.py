"""Video encoders: the Jetson's own, x264 through GStreamer, or OpenCV's MPEG-4 as the last resort."""

import errno
import os
import shutil
import tempfile
import threading
import time
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Optional, Tuple

import cv2
import numpy as np

from edge import gstreamer
from edge.errors import UserError

SUFFIXES = (".mp4", ".mov", ".mkv", ".avi")
STUCK_SECONDS = 10.0

_FULL_DISK_BYTES = 256 * 1024  # FFmpeg writes a file in pieces of this size
_BITS_PER_PIXEL = 0.12  # 7.5 Mbit/s for 1080p at 30 FPS
_HARDWARE_MIN_WH = (192, 144)  # the hardware refuses very small pictures, which cost x264 little
_MUXERS = {".mp4": "mp4mux", ".mov": "qtmux", ".mkv": "matroskamux"}
_ENCODERS = {
    "nvv4l2h264enc": "nvvidconv ! video/x-raw(memory:NVMM),format=NV12 ! "
    "nvv4l2h264enc bitrate={bits} insert-sps-pps=true iframeinterval={group} idrinterval={group}",
    "x264enc": "videoconvert ! video/x-raw,format=I420 ! "
    "x264enc speed-preset=ultrafast tune=zerolatency threads=1 pass=qual quantizer=23 "
    "bitrate={peak_kilobits} key-int-max={group}",
}


class Format(NamedTuple):
    size_wh: Tuple[int, int]  # even
    fps: float
    real_time: bool  # frames are placed by their times, not one after another
    crash_safe: bool  # playable even if it is never closed


class Encoder:
    label: str

    def write(self, bgr: np.ndarray, seconds: float) -> None:
        """`seconds` counts from this file's first frame."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


def open_encoder(path: Path, video: Format) -> Encoder:
    """`path` is an empty file that the caller has just made."""
    muxer = _MUXERS.get(path.suffix.lower())
    element = best_element(video.size_wh) if muxer and gstreamer.has_elements(muxer) else None
    return GstEncoder(path, video, element) if element else OpenCvEncoder(path, video)


def best_element(size_wh: Tuple[int, int] = _HARDWARE_MIN_WH) -> Optional[str]:
    if not gstreamer.has_elements("appsrc", "h264parse"):
        return None
    is_small = size_wh[0] < _HARDWARE_MIN_WH[0] or size_wh[1] < _HARDWARE_MIN_WH[1]
    return next(filter(_works, ["x264enc"] if is_small else _ENCODERS), None)


@lru_cache(maxsize=None)
def _works(name: str) -> bool:
    """An Orin Nano has NVIDIA's plugin but no encoder behind it."""
    gst = gstreamer.load()
    element = gst.ElementFactory.make(name, None)
    if element is None:
        return False
    ready = element.set_state(gst.State.READY) != gst.StateChangeReturn.FAILURE
    element.set_state(gst.State.NULL)
    return bool(ready)


def _takes_i420(video: Format, element: str) -> bool:
    """OpenCV converts faster than videoconvert, but does not pad rows. nvvidconv converts in hardware."""
    return element == "x264enc" and video.size_wh[0] % 8 == 0


def describe_pipeline(suffix: str, video: Format, element: str) -> str:
    width, height = video.size_wh
    rate = Fraction(video.fps).limit_denominator(1001)
    bits = int(min(25e6, max(500e3, _BITS_PER_PIXEL * width * height * video.fps)))
    muxer = _MUXERS[suffix.lower()]
    if video.crash_safe and muxer != "matroskamux":
        muxer += " fragment-duration=1000"
    pixels = "I420,colorimetry=bt601" if _takes_i420(video, element) else "BGRx"
    caps = "video/x-raw,format={},width={},height={},framerate={}/{}"
    return " ! ".join(
        [
            "appsrc name=source format=time",
            caps.format(pixels, width, height, rate.numerator, rate.denominator),
            _ENCODERS[element].format(
                bits=bits, peak_kilobits=4 * bits // 1000, group=max(1, round(video.fps))
            ),
            "h264parse",
            muxer,
            "filesink name=file buffer-mode=unbuffered",
        ]
    )


class GstEncoder(Encoder):
    def __init__(self, path: Path, video: Format, element: str) -> None:
        self.label = "H.264, " + element
        self._gst = gstreamer.load()
        self._video = video
        self._frames = 0
        self._failed = False
        self._conversion = cv2.COLOR_BGR2YUV_I420 if _takes_i420(video, element) else cv2.COLOR_BGR2BGRA
        self._file = path.open("rb")  # named by its descriptor, a file may have any bytes in its name
        location = {"file": {"location": "/dev/fd/{}".format(self._file.fileno())}}
        self._pipeline = gstreamer.parse(describe_pipeline(path.suffix, video, element), location)
        self._source = self._pipeline.get_by_name("source")
        self._pipeline.set_state(self._gst.State.PLAYING)

    def write(self, bgr: np.ndarray, seconds: float) -> None:
        pixels = cv2.cvtColor(bgr, self._conversion).tobytes()
        # A blocking appsrc would wait for ever on a pipeline that has failed.
        deadline = time.monotonic() + STUCK_SECONDS
        self._wait_for_end(0)
        while self._source.get_property("current-level-bytes") >= len(pixels):
            self._wait_for_end(0.002)
            if time.monotonic() > deadline:
                self._failed = True
                raise OSError("the encoder is stuck")
        buffer = self._gst.Buffer.new_wrapped(pixels)
        period = self._gst.SECOND / self._video.fps
        buffer.pts = round(seconds * self._gst.SECOND if self._video.real_time else self._frames * period)
        buffer.duration = round(period)
        self._frames += 1
        self._source.emit("push-buffer", buffer)

    def close(self) -> None:
        try:
            if not self._failed:
                self._source.emit("end-of-stream")
                if not self._wait_for_end(STUCK_SECONDS):
                    raise OSError("the encoder is stuck")
        finally:
            self._pipeline.set_state(self._gst.State.NULL)
            self._file.close()

    def _wait_for_end(self, seconds: float) -> bool:
        kinds = self._gst.MessageType
        bus = self._pipeline.get_bus()
        message = bus.timed_pop_filtered(int(seconds * self._gst.SECOND), kinds.ERROR | kinds.EOS)
        if message is not None and message.type == kinds.ERROR:
            self._failed = True
            raise OSError(gstreamer.describe_error(message))
        return message is not None


class OpenCvEncoder(Encoder):
    label = "MPEG-4, OpenCV"

    def __init__(self, path: Path, video: Format) -> None:
        self._path = path
        self._video = video
        self._frames = 0
        self._relay = _Relay(path) if video.crash_safe else None
        # OpenCV picks the container by suffix alone, and FFmpeg's .ismv is MP4 in fragments. The link
        # also spares OpenCV the user's file name, in which it would read a % or a colon as syntax.
        fragments = video.crash_safe and path.suffix.lower() in (".mp4", ".mov")
        with tempfile.TemporaryDirectory() as folder:
            link = Path(folder, "video" + (".ismv" if fragments else path.suffix.lower()))
            link.symlink_to(self._relay.entrance if self._relay else path.resolve())
            codec = int.from_bytes(b"mp4v", "little")
            self._writer = cv2.VideoWriter(str(link), cv2.CAP_FFMPEG, codec, video.fps, video.size_wh)
        if not self._writer.isOpened():
            self.close()
            raise UserError("cannot write {}: OpenCV cannot encode {}x{} video".format(path, *video.size_wh))

    def write(self, bgr: np.ndarray, seconds: float) -> None:
        # The rate is fixed, so a live recording repeats or skips frames to keep to the clock.
        copies = 1
        if self._video.real_time:
            behind = seconds * self._video.fps - self._frames
            copies = 1 + int(behind)  # within a frame of the clock, jitter changes nothing
        for _ in range(copies):
            accepted = self._writer.write(bgr)
            self._frames += 1
            self._check_disk()
            if accepted is False:  # only OpenCV 5 says
                raise OSError("the encoder could not write a frame")

    def close(self) -> None:
        self._writer.release()
        if self._relay:
            self._relay.close()
        self._check_disk()

    def _check_disk(self) -> None:
        """OpenCV carries on without a word when its writes fail."""
        if self._relay and self._relay.error:
            raise self._relay.error
        if not self._relay and shutil.disk_usage(str(self._path.parent)).free < _FULL_DISK_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class _Relay:
    """A pipe into a file. FFmpeg holds back 256 KB of a file, minutes of a quiet scene, but not of a pipe."""

    def __init__(self, path: Path) -> None:
        self.error: Optional[OSError] = None
        self._exit, self._entrance = os.pipe()
        self.entrance = "/dev/fd/{}".format(self._entrance)
        self._thread = threading.Thread(target=self._copy, args=(path,), daemon=True)
        self._thread.start()

    def close(self) -> None:
        os.close(self._entrance)
        self._thread.join()
        os.close(self._exit)

    def _copy(self, path: Path) -> None:
        pieces = iter(lambda: os.read(self._exit, 1 << 16), b"")
        try:
            with path.open("wb") as file:
                for piece in pieces:
                    file.write(piece)
                    file.flush()
        except OSError as error:
            self.error = error
            for _ in pieces:  # or the encoder would block
                pass
