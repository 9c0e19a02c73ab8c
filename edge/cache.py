"""The folder of things that take long to make: engines, compiled kernels and timing caches."""

import hashlib
import os
from pathlib import Path
from typing import Optional

from edge.files import atomic_path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")).absolute() / "yolov7sd"


def fingerprint(*parts: object) -> str:
    """A short name for everything that a cached file depends on."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def write_checked(path: Path, data: bytes) -> None:
    """Store `data` behind its checksum. NVIDIA's loaders can crash on a damaged file."""
    with atomic_path(path) as scratch:
        scratch.write_bytes(hashlib.sha256(data).digest() + data)


def read_checked(path: Path) -> Optional[bytes]:
    """What `write_checked` stored, or None if it is missing or damaged."""
    stored = path.read_bytes() if path.is_file() else b""
    return stored[32:] if hashlib.sha256(stored[32:]).digest() == stored[:32] else None
