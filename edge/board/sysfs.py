"""Reading the system's small files, any of which may be absent, asleep or for root only."""

from pathlib import Path
from typing import List, Optional, Union

ROOT = Path("/")  # Relative paths start here.


def find(pattern: str) -> List[Path]:
    return sorted(ROOT.glob(pattern))


def read_text(path: Union[str, Path]) -> str:
    """The file's text without padding, or "" if it cannot be read."""
    try:
        # A sensor in a power-gated block answers EAGAIN, which Python hands on as None.
        content = (ROOT / path).read_bytes() or b""
    except OSError:
        return ""
    return content.decode("utf-8", "replace").strip("\0 \n")


def read_int(path: Union[str, Path]) -> Optional[int]:
    try:
        return int(read_text(path))
    except ValueError:
        return None
