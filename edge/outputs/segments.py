"""The files of one recording: names that never collide, and the cap on their total size."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import List, Optional, Tuple


class Segments:
    """`out.mp4`, then `out-000001-20260131T120000Z.mp4` and onwards.

    The number gives the order, because a board without a battery starts with the wrong time. The cap
    deletes only numbered names, so with a cap the plain name is not used.
    """

    def __init__(self, path: Path, max_bytes: Optional[int]) -> None:
        self._path = path
        self._max_bytes = max_bytes
        self._pattern = re.compile(re.escape(path.stem) + r"-(\d{6,})-\d{8}T\d{6}Z" + re.escape(path.suffix))
        self._finished: List[Tuple[Path, int]] = []  # with their sizes, oldest first

    def owns(self, path: Path) -> bool:
        return (
            bool(self._pattern.fullmatch(path.name)) and path.parent.resolve() == self._path.parent.resolve()
        )

    def create(self) -> Path:
        """Make the next file, empty."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        matches = filter(None, map(self._pattern.fullmatch, os.listdir(str(self._path.parent))))
        earlier = sorted((int(match.group(1)), self._path.with_name(match.group())) for match in matches)
        if self._max_bytes:
            self._finished = [(path, path.stat().st_size) for _, path in earlier]
            self.make_room(0)
        number = earlier[-1][0] if earlier else 0
        path = None if earlier or self._max_bytes else self._path
        while path is None or not _create_new(path):
            number += 1
            stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            path = self._path.with_name(
                "{}-{:06d}-{}{}".format(self._path.stem, number, stamp, self._path.suffix)
            )
        return path

    def make_room(self, bytes_needed: int) -> None:
        """Delete the oldest segments until the rest, and `bytes_needed` more, fit under the cap."""
        if self._max_bytes is None:
            return
        excess = sum(size for _, size in self._finished) + bytes_needed - self._max_bytes
        while self._finished and excess > 0:
            path, size = self._finished.pop(0)
            with suppress(FileNotFoundError):
                path.unlink()
            excess -= size


def _create_new(path: Path) -> bool:
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
