"""What travels through the loop: a Frame from a source, and its Result to the outputs."""

import threading
from collections import Counter
from typing import TYPE_CHECKING, Any, Dict, NamedTuple, Optional, Sequence

import numpy as np

from edge.picture import BGR, Picture
from edge.sources.source import Source

if TYPE_CHECKING:
    from edge.decode import Detections


class Frame(NamedTuple):
    source: Source
    name: str  # the source's name, or the file's where a source has several
    number: int  # from 0; a gap is a frame that was dropped or skipped
    time: float  # seconds into a file, or Unix time of capture
    captured: float  # time.monotonic() when the picture arrived
    fps: Optional[float]  # the nominal rate; None for a still image
    read_seconds: Optional[float]  # None for a live source, where reading is mostly waiting


class Result:
    """One frame's detections. Outputs share it, so they change nothing in it."""

    def __init__(
        self,
        frame: Frame,
        picture: Picture,
        detections: "Detections",
        class_names: Sequence[str],
        timings: Dict[str, float],
        latency: float,
    ) -> None:
        self.frame = frame
        self.size_wh = picture.size_wh
        self.detections = detections
        self.class_names = class_names
        self.timings = timings  # seconds per stage, in order
        self.latency = latency  # seconds from the picture's arrival to its boxes
        self._picture: Optional[Picture] = picture
        self._annotated: Optional[np.ndarray] = None
        self._drawing = threading.Lock()

    def without_picture(self) -> "Result":
        """A copy that can wait in a long queue without holding megabytes."""
        light = Result.__new__(Result)
        light.__dict__.update(self.__dict__, _picture=None, _annotated=None)
        return light

    def annotated(self) -> np.ndarray:
        """uint8 BGR [height, width, 3] with the boxes on it, drawn once, by the first output that asks."""
        from edge.drawing import draw_detections

        with self._drawing:
            if self._annotated is None:
                assert self._picture is not None, "this output did not ask for pictures"
                bgr = self._picture.to_bgr()
                if self._picture.pixel_format == BGR and not (bgr.flags.writeable and bgr.flags.c_contiguous):
                    bgr = bgr.copy()  # otherwise the pixels are this frame's own, and the detector is done
                draw_detections(bgr, self.detections, self.class_names)
                self._annotated = bgr
            return self._annotated

    def counts(self) -> Dict[str, int]:
        """Objects by class name, most first."""
        counted = Counter(self.detections.class_ids.tolist()).most_common()
        return {self.class_names[class_id]: count for class_id, count in counted}

    def to_record(self) -> Dict[str, Any]:
        """One line of JSON Lines."""
        boxes, scores, class_ids = self.detections
        rows = []
        if len(scores):
            rounded = boxes.astype(float).round(2).tolist(), scores.astype(float).round(5).tolist()
            rows = [
                {"box": box, "score": score, "class_id": class_id, "label": self.class_names[class_id]}
                for box, score, class_id in zip(*rounded, class_ids.tolist())
            ]
        return {
            "source": self.frame.name,
            "frame": self.frame.number,
            "time": round(self.frame.time, 6),
            "width": self.size_wh[0],
            "height": self.size_wh[1],
            "detections": rows,
        }
