"""Writing files so that a crash leaves the old one or the new one, never half of either."""

import json
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator


@contextmanager
def atomic_path(destination: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `destination` if the block succeeds, and vanishes if not."""
    if destination.is_char_device() or destination.is_fifo():  # /dev/stdout is written to, never replaced
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder) / destination.name
            yield scratch
            destination.write_bytes(scratch.read_bytes())
        return
    target = Path(os.path.realpath(str(destination)))  # a link stays a link
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=str(target.parent)) as folder:
        scratch = Path(folder) / destination.name
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(target)


def write_json(destination: Path, content: Any) -> None:
    with atomic_path(destination) as scratch:
        scratch.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
