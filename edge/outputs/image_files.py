"""Annotated pictures, one file each."""

import logging
import os
from pathlib import Path
from typing import Dict, Optional

from edge.frames import Result
from edge.images import encode_image
from edge.outputs.output import Output
from edge.run_stats import RunStats
from edge.stopping import Stop

log = logging.getLogger("yolov7sd")


class ImageFiles(Output):
    """An image keeps its name, and a video's frames are numbered. A name in use gets -2, -3 and so on."""

    backlog = 8
    needs_pictures = True

    def __init__(self, folder: Path, file_name: Optional[str] = None) -> None:
        self.name = str(folder / (file_name or ""))
        self._folder = folder
        self._file_name = file_name
        self._last_copy: Dict[str, int] = {}  # of the latest name only, to number a long series quickly
        self._renamed = False

    def open(self, stats: RunStats, stop: Stop) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        log.info("writing pictures to %s", self.name)

    def write(self, result: Result) -> None:
        frame = result.frame
        if self._file_name:
            name = self._file_name
        elif frame.fps is None:
            name = os.path.basename(frame.source.locations[frame.number])
        else:
            name = "{}-{:06d}.jpg".format(frame.source.slug, frame.number)
        stem, suffix = os.path.splitext(name)
        content = encode_image(result.annotated(), suffix)
        copy = self._last_copy.get(name, 0)
        while True:
            copy += 1
            path = self._folder / (name if copy == 1 else "{}-{}{}".format(stem, copy, suffix))
            try:
                with path.open("xb") as file:
                    file.write(content)
                break
            except FileExistsError:
                continue
            except OSError:
                if path.exists():
                    path.unlink()
                raise
        self._last_copy = {name: copy}
        if copy > 1 and not self._renamed:
            self._renamed = True
            log.info("%s exists, so this picture is %s", self._folder / name, path)
