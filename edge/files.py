"""Writing files so that a crash leaves the old one or the new one, never half of either."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator


@contextmanager
def atomic_path(destination: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `destination` if the block succeeds, and vanishes if not."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=str(destination.parent)) as folder:
        scratch = Path(folder) / destination.name
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(destination)
