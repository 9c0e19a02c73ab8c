"""Files anywhere, and cameras and streams where there is no GStreamer."""

import os
import re
from functools import lru_cache
from typing import Any, Optional, Tuple

import cv2

from edge.addresses import parse_url, scheme_of
from edge.errors import UserError
from edge.images import check_size
from edge.picture import BGR, Picture
from edge.sources.capture import Capture
from edge.sources.source import DEVICE, FILES, Source

# OpenCV reports a damaged packet as it does the end of the file, so a file is tried a little further.
_READ_ATTEMPTS = 200
_HAS_OPEN_PARAMETERS = hasattr(cv2, "CAP_PROP_N_THREADS")


@lru_cache(maxsize=None)
def configure_ffmpeg(timeout: float, has_streams: bool) -> None:
    """OpenCV takes these only from the environment, so call this before starting threads."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # its messages quote URLs
    os.environ.setdefault("OPENCV_FFMPEG_IS_THREAD_SAFE", "1")  # or one dead camera holds up every open
    version = re.search(r"avformat:\s+YES \((\d+)", cv2.getBuildInformation())
    # Before FFmpeg 5, `timeout` makes an RTSP client listen instead.
    socket_option = "timeout" if version and int(version.group(1)) >= 59 else "stimeout"
    options = "rtsp_transport;tcp|{0};{1}|rw_timeout;{1}".format(socket_option, round(timeout * 1e6))
    if has_streams:  # FFmpeg would sit through 40 frames to measure the rate
        options += "|fpsprobesize;0"
    os.environ.setdefault("OPENCV_FFMPEG_CAPTURE_OPTIONS", options)
    set_log_level = getattr(getattr(cv2.utils, "logging", cv2), "setLogLevel", None)
    if set_log_level and "OPENCV_LOG_LEVEL" not in os.environ:
        set_log_level(0)


class OpenCvCapture(Capture):
    def __init__(self, source: Source, location: str) -> None:
        super().__init__("OpenCV with " + ("V4L2" if source.kind == DEVICE else "FFmpeg"))
        self._source = source
        self._location = location
        self._video: Any = None
        self._time: Optional[float] = None
        self._origin = 0.0
        self.reached.set()  # OpenCV does not say, and FFmpeg's socket timeout covers silence

    def open(self) -> None:
        if self._source.kind == DEVICE:
            self._open_camera()
            problem = "not a camera, or another program is using it"
        elif scheme_of(self._location):
            self._open_with_ffmpeg(parse_url(self._location).text(with_login=True))
            problem = "no video came: check the address, the login, and that the camera is on"
        else:
            # OpenCV reads a colon or a % in a name as syntax, and crashes on a name that is not UTF-8.
            with open(self._location, "rb", buffering=0) as file:
                is_plain = re.fullmatch(r"[\w./ -]+", self._location, re.ASCII)
                self._open_with_ffmpeg(self._location if is_plain else "/dev/fd/{}".format(file.fileno()))
            problem = "damaged, or not a video"
        if not self._video.isOpened():
            raise UserError(problem)
        size_wh = (self._video.get(cv2.CAP_PROP_FRAME_WIDTH), self._video.get(cv2.CAP_PROP_FRAME_HEIGHT))
        check_size((int(size_wh[0]), int(size_wh[1])), "the picture")
        fps, frames = self._video.get(cv2.CAP_PROP_FPS), self._video.get(cv2.CAP_PROP_FRAME_COUNT)
        self.fps = fps if 0 < fps <= 1000 else None
        self.duration = frames / fps if self.fps and frames > 0 else None

    def read(self) -> Optional[Tuple[Picture, float]]:
        for attempt in range(_READ_ATTEMPTS if self._source.kind == FILES else 1):
            found, bgr = self._video.read()
            if found:
                self.skipped_damage |= attempt > 0
                return Picture(BGR, (bgr,)), self._next_time()
        return None

    def close(self) -> None:
        if self._video is not None:
            self._video.release()

    def _next_time(self) -> float:
        stamp = self._video.get(cv2.CAP_PROP_POS_MSEC) / 1000 - self._origin
        if self._time is None:  # OpenCV 4.1 gives the time at which a frame ends
            self._origin, stamp = stamp, 0.0
        elif stamp <= self._time:  # a raw stream has no stamps, and some versions lose the last few
            stamp = self._time + 1 / (self.fps or 30)
        self._time = stamp
        return stamp

    def _open_with_ffmpeg(self, address: str) -> None:
        if not _HAS_OPEN_PARAMETERS:
            self._video = cv2.VideoCapture(address, cv2.CAP_FFMPEG)
            return
        # Each further thread delays a live picture by one frame. A file leaves the detector half the cores.
        threads = 1 if self._source.live else min(4, max(1, len(os.sched_getaffinity(0)) // 2))
        self._video = cv2.VideoCapture(address, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, threads])
        self._video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)

    def _open_camera(self) -> None:
        settings = self._source.settings
        self._video = cv2.VideoCapture(self._location, cv2.CAP_V4L2)
        # USB 2 carries large pictures at full rate only as MJPEG. A camera without it stays raw.
        self._video.set(cv2.CAP_PROP_FOURCC, int.from_bytes(b"MJPG", "little"))
        self._video.set(cv2.CAP_PROP_FRAME_WIDTH, settings.width or round((settings.height or 720) * 16 / 9))
        self._video.set(
            cv2.CAP_PROP_FRAME_HEIGHT, settings.height or round((settings.width or 1280) * 9 / 16)
        )
        self._video.set(cv2.CAP_PROP_FPS, settings.fps or 30)
