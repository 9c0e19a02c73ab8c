"""The status line, the closing summary and the heartbeat file."""

import logging
import shutil
import sys
from collections import Counter
from pathlib import Path
from typing import Dict, Mapping

from edge.frames import Result
from edge.outputs.output import Output
from edge.run_stats import RunStats
from edge.stopping import Stop

log = logging.getLogger("yolov7sd")

_ERASE_LINE = "\x1b[K"


def status_text(stats: RunStats) -> str:
    sources = stats.summaries()
    latencies = [source["latency"] for source in sources if source["latency"] is not None]
    if not latencies:
        return "waiting for frames"
    parts = ["{:.1f} FPS".format(sum(source["fps"] for source in sources))]
    parts.append(_stages(stats.recent_stage_seconds()))
    if any(source.source.live for source in stats.sources):
        parts.append("latency {:.0f} ms, {} dropped".format(1000 * max(latencies), stats.dropped))
    else:
        parts.append("frame {}".format(stats.processed))
    offline = sum(not (source["online"] or source["finished"]) for source in sources)
    if offline:
        parts.append("{} offline".format(offline))
    counts: Dict[str, int] = sum((Counter(source["counts"]) for source in sources), Counter())
    parts.append(", ".join("{} {}".format(count, name) for name, count in counts.items()))
    return " | ".join(filter(None, parts))


def summary_text(stats: RunStats) -> str:
    frames = stats.processed
    parts = ["{} frame{} in {:.1f} s".format(frames, "" if frames == 1 else "s", stats.seconds)]
    if frames:
        parts.append("{:.1f} FPS".format(frames / stats.seconds))
        parts.append(_stages({stage: total / count for stage, (count, total) in stats.stage_totals.items()}))
    losses = [(stats.dropped, "dropped"), (stats.damaged, "damaged")]
    losses += [(count, "missing from " + name) for name, count in stats.output_drops.items()]
    return " | ".join(parts + ["{} {}".format(count, what) for count, what in losses if count])


def _stages(seconds: Mapping[str, float]) -> str:
    times = ", ".join("{} {:.1f}".format(stage, 1000 * value) for stage, value in seconds.items())
    return times and times + " ms"


class StatusLine(Output):
    """Rewritten in place on a terminal, and a line now and then in a log."""

    name = "the status line"

    def __init__(self, in_place: bool) -> None:
        self._in_place = in_place
        self.tick_seconds = 0.5 if in_place else 10.0

    def open(self, stats: RunStats, stop: Stop) -> None:
        self._stats = stats
        if self._in_place:
            log.addFilter(self._erase)

    def tick(self) -> None:
        if self._in_place:
            self._show(status_text(self._stats)[: shutil.get_terminal_size().columns - 1] + "\r")
        else:
            log.info("%s", status_text(self._stats))

    def close(self) -> None:
        if self._in_place:
            log.removeFilter(self._erase)
            self._show("")

    def _erase(self, _: logging.LogRecord) -> bool:
        self._show("")
        return True

    def _show(self, text: str) -> None:
        try:
            print(_ERASE_LINE + text, end="", file=sys.stderr, flush=True)
        except OSError:  # the terminal has gone, which is no reason for the cameras to stop
            self._in_place = False


class Heartbeat(Output):
    """Touches a file once a second while frames are being processed, and never otherwise."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path
        self._due = False

    def open(self, stats: RunStats, stop: Stop) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)

    def write(self, result: Result) -> None:
        self._due = True

    def tick(self) -> None:
        if self._due:
            self._due = False
            self._path.touch()

    close = tick
