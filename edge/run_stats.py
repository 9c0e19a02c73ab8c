"""The running figures that the status line, the live page and the metrics show."""

import time
from collections import deque
from typing import Any, Deque, Dict, List, Optional, Sequence, Tuple

from edge.frames import Result
from edge.sources.source import Source

WINDOW_SECONDS = 3.0  # rates and times are averaged over this long
WINDOW_FRAMES = 256


class SourceStats:
    """Each counter has one writer at a time; any thread may read."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.online = False
        self.finished = False
        self.problem: Optional[str] = None  # why it is offline
        self.size_wh: Optional[Tuple[int, int]] = None
        self.processed = 0
        self.dropped = 0  # live frames that a newer one replaced
        self.reconnects = 0
        self.damaged = 0  # files that were skipped or cut short
        self.recent: Deque[Tuple[float, float, Dict[str, float]]] = deque(maxlen=WINDOW_FRAMES)
        self.latest: Optional[Result] = None

    def summary(self, now: float) -> Dict[str, Any]:
        recent = list(self.recent)  # (when, latency, timings)
        healthy = self.online and bool(recent) and now - recent[-1][0] < self.source.settings.outage_seconds
        window = [entry for entry in recent if now - entry[0] < WINDOW_SECONDS]
        window = (window if len(window) > 1 else recent[-2:]) if healthy else []
        span = window[-1][0] - window[0][0] if window else 0.0
        return {
            "name": self.source.name,
            "online": self.online,
            "healthy": healthy,
            "finished": self.finished,
            "problem": self.problem,
            "size": self.size_wh,
            "frames": self.processed,
            "dropped": self.dropped,
            "reconnects": self.reconnects,
            "fps": (len(window) - 1) / span if span else 0.0,
            "latency": sum(entry[1] for entry in window) / len(window) if window else None,
            "counts": self.latest.counts() if self.latest and healthy else {},
        }


class RunStats:
    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = [SourceStats(source) for source in sources]
        self.output_drops: Dict[str, int] = {}
        self.stage_totals: Dict[str, Tuple[int, float]] = {}  # stage: (frames, seconds)
        self.started = self.last_result = time.monotonic()

    @property
    def processed(self) -> int:
        return sum(source.processed for source in self.sources)

    @property
    def dropped(self) -> int:
        return sum(source.dropped for source in self.sources)

    @property
    def damaged(self) -> int:
        return sum(source.damaged for source in self.sources)

    @property
    def seconds(self) -> float:
        """From the start of the loop to its last result."""
        return self.last_result - self.started

    def add(self, result: Result) -> None:
        self.last_result = time.monotonic()
        source = self.sources[result.frame.source.position]
        source.processed += 1
        source.latest = result
        source.recent.append((self.last_result, result.latency, result.timings))
        for stage, seconds in result.timings.items():
            frames, total = self.stage_totals.get(stage, (0, 0.0))
            self.stage_totals[stage] = frames + 1, total + seconds

    def summaries(self) -> List[Dict[str, Any]]:
        now = time.monotonic()
        return [source.summary(now) for source in self.sources]

    def recent_stage_seconds(self) -> Dict[str, float]:
        since = time.monotonic() - WINDOW_SECONDS
        samples: Dict[str, List[float]] = {}
        for source in self.sources:
            for when, _, timings in list(source.recent):
                for stage, seconds in timings.items() if when > since else ():
                    samples.setdefault(stage, []).append(seconds)
        return {stage: sum(values) / len(values) for stage, values in samples.items()}
