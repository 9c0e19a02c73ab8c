"""All the sources of a run, read side by side."""

import threading
import time
from typing import Any, Dict, Iterator, Optional, Sequence, Tuple, Union

from edge import gstreamer, heap
from edge.errors import UserError
from edge.frames import Frame
from edge.picture import Picture
from edge.run_stats import RunStats
from edge.sources.file_feed import READ_SECONDS, FileFeed
from edge.sources.inbox import Inbox
from edge.sources.live_feed import LiveFeed
from edge.sources.opencv_capture import configure_ffmpeg
from edge.sources.pipelines import recipes_for
from edge.sources.source import PIPELINE, Request, Source, parse_sources
from edge.stopping import CLOSE_SECONDS, POLL_SECONDS, Stop, join_until

# For a camera that is late, so that an appliance that boots first needs no second engine.
USUAL_CAMERA_WH = (1280, 720)


class Intake:
    """Reads its sources from the start of a `with` block to its end. It serves one run of the loop."""

    def __init__(self, sources: Sequence[Source], stop: Optional[Stop] = None) -> None:
        self.sources = list(sources)
        self.stop = stop or Stop()
        self.stats = RunStats(self.sources)
        self.inbox = Inbox(self.stats, self.stop)
        self._feeds: Dict[int, Tuple[Union[FileFeed, LiveFeed], threading.Thread]] = {}
        self._close_by: Optional[float] = None
        heap.limit_arenas()
        timeout = max(source.settings.timeout for source in self.sources) if self.live else READ_SECONDS
        configure_ffmpeg(timeout, self.live)
        for source in self.sources:
            if source.kind == PIPELINE:
                _check_pipeline(source)

    @property
    def live(self) -> bool:
        return any(source.live for source in self.sources)

    def __enter__(self) -> "Intake":
        self.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def start(self) -> None:
        """Start the sources that are not being read."""
        for source in self.sources:
            if source.position not in self._feeds:
                feed = LiveFeed(source, self.inbox) if source.live else FileFeed(source, self.inbox)
                self._feeds[source.position] = feed, self.stop.spawn("source " + source.name, feed.run)

    def picture_size(self) -> Optional[Tuple[int, int]]:
        """(width, height) of the first camera or video that opens; None where there are only images."""
        for stats in self.stats.sources:
            if stats.source.stills_only:
                continue
            while not (stats.size_wh or stats.problem or stats.finished) and self.inbox.open:
                self.check_deadlines()
                time.sleep(POLL_SECONDS / 50)
            self.stop.raise_failure()
            if stats.size_wh:
                return stats.size_wh
        for source in self.sources:
            if source.live:
                width, height, _, flip, _ = source.settings
                size_wh = (width, height) if width and height else USUAL_CAMERA_WH
                return size_wh[::-1] if flip.endswith("clockwise") else size_wh
        return None

    def release_cameras(self) -> None:
        """Close the live sources until the next `start`."""
        released = [self._feeds.pop(source.position) for source in self.sources if source.live]
        for feed, _ in released:
            feed.cancel()
        join_until((thread for _, thread in released), time.monotonic() + CLOSE_SECONDS)

    def check_deadlines(self) -> None:
        for feed, _ in self._feeds.values():
            feed.check_deadline()

    def begin_closing(self) -> None:
        self._close_by = self._close_by or time.monotonic() + CLOSE_SECONDS
        self.inbox.close()
        for feed, _ in self._feeds.values():
            feed.cancel()

    def close(self) -> None:
        self.begin_closing()
        join_until(self.stop.running_threads, self._close_by or 0)


def picture_size(source: Union[str, Request]) -> Optional[Tuple[int, int]]:
    """Open a source, and close it again, to learn its (width, height). None for images."""
    with Intake(parse_sources([source])) as intake:
        size_wh = intake.picture_size()
        stats = intake.stats.sources[0]
        if stats.problem and not stats.size_wh:
            raise UserError(stats.problem)
        return size_wh


def read_frames(source: Union[str, Request]) -> Iterator[Tuple[Frame, Picture]]:
    """Every frame of a video or a folder, in order; or the newest of a live source, for as long as asked."""
    with Intake(parse_sources([source])) as intake:
        for burst in iter(intake.inbox.take, None):
            yield from burst.frames
        intake.stop.raise_failure()


def _check_pipeline(source: Source) -> None:
    try:
        gstreamer.parse(recipes_for(source, source.locations[0])[0].description)
    except UserError as error:
        raise UserError("cannot use the pipeline {}: {}".format(source.name, error)) from None
