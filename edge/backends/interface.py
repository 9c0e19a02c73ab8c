"""What a Detector asks of a backend."""

from abc import ABC, abstractmethod
from typing import Dict, Iterator, Sequence, Tuple

from edge.decode import Detections
from edge.picture import Picture

StageSeconds = Dict[str, float]  # in the order that the stages run


class Lane(ABC):
    """The buffers for one frame in flight. A Detector lends each lane to one thread at a time."""

    @abstractmethod
    def detect(self, picture: Picture) -> Tuple[Detections, StageSeconds]:
        """The fast path, with such times as cost nothing to take."""

    def detect_burst(self, pictures: Sequence[Picture]) -> Iterator[Tuple[Detections, StageSeconds]]:
        """What `detect` gives for each picture, in order."""
        return map(self.detect, pictures)

    def profile(self, picture: Picture) -> StageSeconds:
        """The finest times to be had, even if taking them slows the frame."""
        return self.detect(picture)[1]

    @abstractmethod
    def time_network(self) -> float:
        """Seconds for one run of the network alone, on the last picture."""


class Backend(ABC):
    name: str
    device: str
    precision: str  # what really runs, whatever was asked for
    lanes: Sequence[Lane]

    @abstractmethod
    def close(self) -> None:
        """Release everything. No lane is in use."""
