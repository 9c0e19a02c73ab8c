"""Pictures from a GStreamer pipeline's appsink."""

from typing import Any, Optional, Tuple

import numpy as np

from edge import gstreamer
from edge.errors import UserError
from edge.images import check_size
from edge.picture import BGR, NV12, Picture
from edge.sources.adjust import flipped
from edge.sources.capture import Capture
from edge.sources.pipelines import DECODER, SINK, Recipe
from edge.stopping import POLL_SECONDS

_AUTOPLUG_TRY, _AUTOPLUG_SKIP = 0, 2
_UPRIGHT = {"rotate-90": "clockwise", "rotate-180": "180", "rotate-270": "anticlockwise"}


class GstCapture(Capture):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__("GStreamer with " + recipe.label)
        self.does_flip = recipe.does_flip
        self._recipe = recipe
        self._gst = gstreamer.load()
        self._pipeline: Any = None
        self._sink: Any = None
        self._error: Optional[str] = None
        self._first_stamp: Optional[int] = None
        self._rotation = "none"

    def open(self) -> None:
        gst = self._gst
        self._pipeline = gstreamer.parse(self._recipe.description, self._recipe.properties)
        self._sink = self._pipeline.get_by_name(SINK)
        self._watch_decoder(self._pipeline.get_by_name(DECODER))
        outcome = self._pipeline.set_state(gst.State.PAUSED)
        if self._recipe.paced and outcome != gst.StateChangeReturn.NO_PREROLL:
            self._sink.set_property("sync", True)
        if outcome != gst.StateChangeReturn.FAILURE:
            outcome = self._pipeline.set_state(gst.State.PLAYING)
        if outcome == gst.StateChangeReturn.FAILURE:
            self._read_bus()
            raise UserError(self._error or "the pipeline did not start")

    def read(self) -> Optional[Tuple[Picture, float]]:
        while not self.cancelled.is_set():
            sample = self._sink.emit("try-pull-sample", int(POLL_SECONDS * self._gst.SECOND))
            self._read_bus()
            if sample is not None:
                return flipped(self._picture(sample), self._rotation), self._time(sample.get_buffer())
            if self._error:
                raise UserError(self._error)
            if self._sink.get_property("eos"):
                # An appsink that has not started yet also says so.
                if self._sink.get_state(0)[1] >= self._gst.State.PAUSED:
                    break
                self.cancelled.wait(POLL_SECONDS / 10)
        return None

    def close(self) -> None:
        if self._pipeline is not None:
            self._pipeline.set_state(self._gst.State.NULL)
        self._pipeline = self._sink = None

    def _watch_decoder(self, decoder: Any) -> None:
        # These callbacks must not hold `self`: the collector cannot see a cycle through GStreamer.
        reached, remove = self.reached, self._gst.PadProbeReturn.REMOVE
        if decoder is None or not self._recipe.remote:
            reached.set()
        else:

            def note_data(*_: Any) -> Any:
                reached.set()
                return remove

            kinds = self._gst.PadProbeType.BUFFER | self._gst.PadProbeType.BUFFER_LIST
            decoder.get_static_pad("sink").add_probe(kinds, note_data)
        if decoder is not None:
            decoder.connect("element-added", _tune_decoder)
            if not self._recipe.hardware:
                decoder.connect("autoplug-select", _skip_hardware)

    def _read_bus(self) -> None:
        """Also discards every other message, which would otherwise pile up."""
        bus, kinds = self._pipeline.get_bus(), self._gst.MessageType
        for message in iter(lambda: bus.pop_filtered(kinds.ERROR | kinds.TAG), None):
            if message.type == kinds.ERROR:
                self._error = self._error or gstreamer.describe_error(message)
            else:
                orientation = message.parse_tag().get_string("image-orientation")[1]
                self._rotation = _UPRIGHT.get(orientation, self._rotation)

    def _time(self, buffer: Any) -> float:
        stamp = 0 if buffer.pts == self._gst.CLOCK_TIME_NONE else buffer.pts
        if self._first_stamp is None:
            self._first_stamp = stamp
            known, duration = self._pipeline.query_duration(self._gst.Format.TIME)
            self.duration = duration / self._gst.SECOND if known and duration > 0 else None
        return (stamp - self._first_stamp) / self._gst.SECOND

    def _picture(self, sample: Any) -> Picture:
        caps, buffer = sample.get_caps(), sample.get_buffer()
        fields = caps.get_structure(0)
        pixel_format = fields.get_string("format")
        width, height = fields.get_int("width")[1], fields.get_int("height")[1]
        check_size((width, height), "the picture")
        known, frames, seconds = fields.get_fraction("framerate")
        self.fps = frames / seconds if known and frames else None

        mapped, memory = buffer.map(self._gst.MapFlags.READ)
        if not mapped:
            raise UserError("the picture is not in main memory")
        try:
            pixels = bytes(memory.data)  # one copy, so that the decoder gets its buffer back at once
        finally:
            buffer.unmap(memory)

        channels = {NV12: 1, BGR: 3}.get(pixel_format, 4)
        layout = gstreamer.load("GstVideo").buffer_get_video_meta(buffer)
        if layout is not None:
            strides, offsets = layout.stride, layout.offset
        else:  # GStreamer's default: rows padded to four bytes, and luma to an even height
            stride = (width * channels + 3) // 4 * 4
            strides, offsets = (stride, stride), (0, stride * (height + height % 2))

        def plane(index: int, rows: int, columns: int, depth: int) -> np.ndarray:
            return np.ndarray(
                (rows, columns, depth), np.uint8, pixels, offsets[index], (strides[index], depth, 1)
            )

        if pixel_format != NV12:
            return Picture(pixel_format, (plane(0, height, width, channels),))
        rows, columns = height // 2, width // 2
        return Picture(NV12, (plane(0, 2 * rows, 2 * columns, 1)[..., 0], plane(1, rows, columns, 2)))


def _tune_decoder(_: Any, element: Any) -> None:
    """nvv4l2decoder idles its clock, and multipartdemux waits for a second stream through 2 MB of MJPEG."""
    for name in ("enable-max-performance", "single-stream"):
        if element.find_property(name):
            element.set_property(name, True)


def _skip_hardware(_decoder: Any, _pad: Any, _caps: Any, factory: Any) -> int:
    return _AUTOPLUG_SKIP if factory.get_name().startswith(("nv", "omx")) else _AUTOPLUG_TRY
