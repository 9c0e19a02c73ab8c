"""A stream and the device memory that goes with it."""

from contextlib import suppress
from typing import Any, Callable, Dict, List, Mapping, NamedTuple, Sequence, Tuple

import numpy as np

from edge.cuda.device import Device

# A blocking stream cannot be captured while other code in the process uses the default stream.
_NON_BLOCKING = 1


class Buffer(NamedTuple):
    """A C-ordered array in device memory."""

    address: int
    shape: Tuple[int, ...]
    dtype: np.dtype


class Workspace:
    """All work goes through the stream, so it is ordered. Call every method with the device active."""

    def __init__(self, device: Device) -> None:
        self.device, self.driver = device, device.driver
        self.stream = self.driver.Stream(_NON_BLOCKING)
        self._allocations: Dict[int, Any] = {}
        self._events: List[Any] = []

    def allocate(self, shape: Sequence[int], dtype: Any) -> Buffer:
        allocation = self.driver.mem_alloc(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        self._allocations[int(allocation)] = allocation
        return Buffer(int(allocation), tuple(shape), np.dtype(dtype))

    def free(self, buffer: Buffer) -> None:
        self._allocations.pop(buffer.address).free()

    def constant(self, values: np.ndarray) -> Buffer:
        buffer = self.allocate(values.shape, values.dtype)
        self.write(buffer, values)
        return buffer

    def write(self, buffer: Buffer, values: np.ndarray) -> None:
        """Upload and wait. For setting up and checking, not for the frame loop."""
        data = np.ascontiguousarray(values, buffer.dtype).reshape(buffer.shape)
        self.driver.memcpy_htod_async(buffer.address, data.view(np.uint8), self.stream)
        self.stream.synchronize()

    def read(self, buffer: Buffer) -> np.ndarray:
        """Download and wait. For checking, not for the frame loop."""
        values = np.empty(buffer.shape, buffer.dtype)
        self.driver.memcpy_dtoh_async(values, buffer.address, self.stream)
        self.stream.synchronize()
        return values

    def time(self, steps: Mapping[str, Callable[[], None]]) -> Dict[str, float]:
        """Enqueue `steps` in order, wait, and return each one's seconds by CUDA events."""
        while len(self._events) <= len(steps):
            self._events.append(self.driver.Event())
        self._events[0].record(self.stream)
        for event, step in zip(self._events[1:], steps.values()):
            step()
            event.record(self.stream)
        self.stream.synchronize()
        spans = zip(steps, self._events, self._events[1:])
        return {name: end.time_since(start) / 1000 for name, start, end in spans}

    def drain(self) -> None:
        """Wait for the stream before tearing down. If CUDA has failed, that has been reported already."""
        with suppress(self.driver.Error):
            self.stream.synchronize()

    def close(self) -> None:
        while self._allocations:
            self._allocations.popitem()[1].free()
        self._events.clear()
        self.stream = None
