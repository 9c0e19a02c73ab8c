"""One way of reading one camera, stream or video."""

import threading
from typing import Optional, Tuple

from edge.picture import Picture


class Capture:
    """Opened, read and closed once, by one thread. Any call may block for ever, or raise UserError."""

    def __init__(self, label: str) -> None:
        self.label = label  # says what was tried
        self.fps: Optional[float] = None  # the nominal rate, known by the first picture
        self.duration: Optional[float] = None  # the seconds that a file claims to hold
        self.skipped_damage = False  # it passed over frames that it could not decode
        self.does_flip = False  # it applies the source's flip itself
        self.reached = threading.Event()  # the far end answers, so a first picture is worth waiting for
        self.cancelled = threading.Event()  # set by another thread, to make `read` return soon

    def open(self) -> None:
        raise NotImplementedError

    def read(self) -> Optional[Tuple[Picture, float]]:
        """The next picture, which the caller then owns, and its time in the stream; None at the end."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError
