"""Where frames wait for the detector."""

import logging
import threading
from collections import deque
from typing import Callable, Deque, List, NamedTuple, Optional, Tuple, Union

from edge.frames import Frame
from edge.picture import Picture
from edge.run_stats import RunStats
from edge.stopping import POLL_SECONDS, Stop

log = logging.getLogger("yolov7sd")

Item = Union[Tuple[Frame, Picture], str]  # a string reports a damaged file, in its place in the order

# A file is decoded ahead in bursts, so that its thread wakes less often.
READ_AHEAD_PIXELS = 6 * 10**6
MOST_READ_AHEAD = 16  # frames


class Burst(NamedTuple):
    place: int  # of its first frame, in the order of the whole run
    frames: List[Tuple[Frame, Picture]]


class Inbox:
    """A live source keeps only its newest frame, a file loses none, and sources take turns."""

    def __init__(self, stats: RunStats, stop: Stop) -> None:
        self.stats = stats
        self.stop = stop
        self.limit: Optional[int] = None  # frames to hand out in all
        # The loop replaces this, so that a file waits for slow outputs. It takes a source's position.
        self.wait_for_outputs: Callable[[int], None] = lambda position: None
        self._queues: List[Deque[Item]] = [deque() for _ in stats.sources]
        self._turns = deque(range(len(stats.sources)))
        self._taken = 0
        self._closed = False
        lock = threading.Lock()
        self._has_frames = threading.Condition(lock)
        self._has_room = [threading.Condition(lock) for _ in stats.sources]

    @property
    def open(self) -> bool:
        return not (self._closed or self.stop.requested)

    def replace(self, position: int, item: Item) -> None:
        queue = self._queues[position]
        with self._has_frames:
            if queue and self._taken and self.open:
                self.stats.sources[position].dropped += 1
            queue.clear()
            queue.append(item)
            self._has_frames.notify()

    def append(self, position: int, item: Item) -> None:
        """Returns once there is room for the next."""
        queue, capacity = self._queues[position], self._capacity(position)
        with self._has_frames:
            queue.append(item)
            self._has_frames.notify()
            if len(queue) >= capacity:
                while len(queue) > capacity // 2 and self.open:
                    self._has_room[position].wait(POLL_SECONDS)
        self.wait_for_outputs(position)

    def discard(self, position: int) -> None:
        with self._has_frames:
            self._queues[position].clear()

    def finish(self, position: int) -> None:
        with self._has_frames:
            self.stats.sources[position].finished = True
            self._has_frames.notify_all()

    def close(self) -> None:
        with self._has_frames:
            self._close()

    def take(self, most: int = 1) -> Optional[Burst]:
        """Wait for a frame, and take up to `most` of those that are there. None when no more will come."""
        frames: List[Tuple[Frame, Picture]] = []
        with self._has_frames:
            while self.open and len(frames) < most:
                position = next((position for position in self._turns if self._queues[position]), None)
                if position is None:
                    if frames or all(source.finished for source in self.stats.sources):
                        break
                    self._has_frames.wait(POLL_SECONDS)
                    continue
                item = self._queues[position].popleft()
                half = self._capacity(position) // 2
                most = min(most, half)  # or large pictures would pile up in the workers
                if len(self._queues[position]) <= half:
                    self._has_room[position].notify()
                if isinstance(item, str):
                    self.stats.sources[position].damaged += 1
                    log.warning("%s", item)
                    continue
                self._turns.remove(position)
                self._turns.append(position)
                frames.append(item)
                self._taken += 1
                if self._taken == self.limit:
                    self._close()
            return Burst(self._taken - len(frames), frames) if frames else None

    def _capacity(self, position: int) -> int:
        width, height = self.stats.sources[position].size_wh or (1, 1)
        return max(2, min(MOST_READ_AHEAD, READ_AHEAD_PIXELS // (width * height)))

    def _close(self) -> None:
        self._closed = True
        for condition in (self._has_frames, *self._has_room):
            condition.notify_all()
