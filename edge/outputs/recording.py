"""One source's annotated video."""

import logging
import os
import time
from pathlib import Path
from typing import Optional, Tuple

import cv2
import numpy as np

from edge.frames import Result
from edge.outputs import encoders
from edge.outputs.output import Output
from edge.outputs.segments import Segments
from edge.run_stats import RunStats
from edge.sources.source import Source
from edge.stopping import Stop

log = logging.getLogger("yolov7sd")

LIVE_SEGMENT_SECONDS = 300.0
SLIDE_SHOW_FPS = 10.0
MIN_SIDE = 16  # what encoders take
SEGMENTS_PER_CAP = 4  # at least; so that deleting the oldest leaves most of the recording


class _Segment:
    def __init__(self, path: Path, video: encoders.Format, first: Result) -> None:
        self.path = path
        self.video = video
        self.source_wh = first.size_wh
        self.seconds = 0.0
        self.began = first.frame.captured
        self.descriptor = os.open(str(path), os.O_RDONLY)
        try:
            self.encoder = encoders.open_encoder(path, video)
        except BaseException:
            os.close(self.descriptor)
            path.unlink()
            raise

    @property
    def bytes(self) -> int:
        return os.fstat(self.descriptor).st_size

    def close(self) -> None:
        try:
            self.encoder.close()
            os.fsync(self.descriptor)
        finally:
            os.close(self.descriptor)


class Recording(Output):
    backlog = 12
    needs_pictures = True

    def __init__(
        self,
        path: Path,
        source: Source,
        segment_seconds: Optional[float] = None,
        max_bytes: Optional[int] = None,
    ) -> None:
        self.name = str(path)
        self.only_source = source.position
        self.segments = Segments(path, max_bytes)
        self._path = path
        self._source = source
        self._segment_seconds = segment_seconds or (LIVE_SEGMENT_SECONDS if source.live else None)
        self._segment_bytes = max_bytes and max_bytes // SEGMENTS_PER_CAP
        self._crash_safe = bool(self._segment_seconds or max_bytes)
        self._segment: Optional[_Segment] = None
        self._last_captured = 0.0

    def open(self, stats: RunStats, stop: Stop) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        encoders.best_element()  # loading plugins would cost a camera its first frames

    def write(self, result: Result) -> None:
        if self._segment and self._is_over(self._segment, result):
            self.close()
        segment = self._segment = self._segment or self._begin(result)
        self._last_captured = result.frame.captured
        if self._source.live:
            segment.seconds = result.frame.captured - segment.began
        segment.encoder.write(_fitted(result.annotated(), segment.video.size_wh), segment.seconds)
        segment.seconds += 1 / segment.video.fps

    def tick(self) -> None:
        # Twice as patient as `write`, because newer frames may be waiting in the queue.
        if self._segment and self._is_outage((time.monotonic() - self._last_captured) / 2):
            self.close()
        elif self._segment and self._crash_safe:
            os.fsync(self._segment.descriptor)

    def close(self) -> None:
        segment, self._segment = self._segment, None
        if segment:
            try:
                segment.close()
            finally:
                if segment.path.exists():
                    self.segments.make_room(segment.path.stat().st_size)

    def _is_outage(self, seconds: float) -> bool:
        return self._source.live and seconds > self._source.settings.outage_seconds

    def _is_over(self, segment: _Segment, result: Result) -> bool:
        return bool(
            (self._segment_seconds and segment.seconds >= self._segment_seconds - 1e-6)
            or (self._segment_bytes and segment.bytes >= self._segment_bytes)
            or (result.frame.fps is not None and result.size_wh != segment.source_wh)
            or self._is_outage(result.frame.captured - self._last_captured)
        )

    def _begin(self, result: Result) -> _Segment:
        width, height = (max(MIN_SIDE, side + side % 2) for side in result.size_wh)
        fps = result.frame.fps or self._source.settings.fps or SLIDE_SHOW_FPS
        path = self.segments.create()
        self.segments.make_room(self._segment_bytes or 0)
        segment = _Segment(
            path, encoders.Format((width, height), fps, self._source.live, self._crash_safe), result
        )
        if not self._last_captured:
            log.info("recording to %s (%s)", path, segment.encoder.label)
        return segment


def _fitted(bgr: np.ndarray, size_wh: Tuple[int, int]) -> np.ndarray:
    """Pad to the video's size. Only a still image of another size is scaled."""
    width, height = size_wh
    if bgr.shape[:2] == (height, width):
        return bgr
    scale = min(width / bgr.shape[1], height / bgr.shape[0])
    if not (0 <= width - bgr.shape[1] <= 1 and 0 <= height - bgr.shape[0] <= 1):
        bgr = cv2.resize(bgr, (max(1, int(bgr.shape[1] * scale)), max(1, int(bgr.shape[0] * scale))))
    return cv2.copyMakeBorder(bgr, 0, height - bgr.shape[0], 0, width - bgr.shape[1], cv2.BORDER_CONSTANT)
