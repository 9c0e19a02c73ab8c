"""One line of JSON a frame, to a file or to standard output."""

import json
import logging
import os
import stat
from pathlib import Path
from typing import Optional

from edge.frames import Result
from edge.outputs.output import Output
from edge.run_stats import RunStats
from edge.stopping import Stop

log = logging.getLogger("yolov7sd")

_STANDARD_OUTPUT, _STANDARD_ERROR = 1, 2
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


class JsonLines(Output):
    """Unbuffered, so a reader sees each frame at once and a crash loses none."""

    backlog = 256

    def __init__(self, path: Optional[Path]) -> None:
        self.name = str(path) if path else "standard output"
        self._path = path
        self._descriptor: Optional[int] = None
        if path is None:
            # NVIDIA's camera and codec plugins print to standard output. Keep it, and send them elsewhere.
            self._descriptor = os.dup(_STANDARD_OUTPUT)
            os.dup2(_STANDARD_ERROR, _STANDARD_OUTPUT)
        self._is_file = False

    def open(self, stats: RunStats, stop: Stop) -> None:
        if self._path is None:
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._descriptor = os.open(str(self._path), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        status = os.fstat(self._descriptor)
        self._is_file = stat.S_ISREG(status.st_mode)
        if self._is_file and status.st_size:
            log.info("adding to the end of %s", self._path)
            with self._path.open("rb") as earlier:
                earlier.seek(-1, os.SEEK_END)
                if earlier.read() != b"\n":  # a power cut tore the last line
                    self._write(b"\n")

    def write(self, result: Result) -> None:
        self._write((_encode(result.to_record()) + "\n").encode("utf-8", "replace"))

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _write(self, line: bytes) -> None:
        assert self._descriptor is not None
        written = 0
        try:
            while written < len(line):
                written += os.write(self._descriptor, line[written:])
        except OSError:
            if written and self._is_file:  # a full disk leaves whole lines
                os.ftruncate(self._descriptor, os.fstat(self._descriptor).st_size - written)
            raise
