"""The GPU: what it is, its context, and its copy of our kernels."""

import importlib
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Iterator, NamedTuple, Tuple

from edge.cuda.compiler import compiled_kernels
from edge.cuda.errors import GpuError


class Gpu(NamedTuple):
    name: str
    capability: Tuple[int, int]
    cuda_driver: str  # the newest CUDA release that the driver serves

    @property
    def has_int8(self) -> bool:
        """INT8 instructions came with capability 6.1, but the TX2 (6.2) was left without them."""
        return self.capability == (6, 1) or self.capability >= (7, 0)


def describe_gpu(driver: Any) -> Gpu:
    """The first visible GPU; CUDA_VISIBLE_DEVICES chooses among several. `driver` is `pycuda.driver`."""
    driver.init()
    device, release = driver.Device(0), driver.get_driver_version()
    major, minor = device.compute_capability()
    return Gpu(device.name(), (major, minor), "{}.{}".format(release // 1000, release % 1000 // 10))


class Device:
    """Make, use and drop every CUDA or TensorRT object inside `with device.active():`."""

    def __init__(self, driver: Any) -> None:
        self.driver = driver
        self._module: Any = None
        with self._reporting():
            self.gpu = describe_gpu(driver)
            # The primary context is the one that TensorRT, torch and other CUDA libraries share.
            self._context = driver.Device(0).retain_primary_context()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make the context current in this thread. PyCUDA aborts a thread that ends with one still pushed."""
        with self._reporting():
            self._context.push()
            try:
                yield
            finally:
                self._context.pop()

    def kernel(self, name: str, argument_types: str) -> Any:
        """One of our kernels, prepared for arguments given in `struct` notation."""
        if self._module is None:
            self._module = self.driver.module_from_buffer(compiled_kernels(*self.gpu[1:]))
        return self._module.get_function(name).prepare(argument_types)

    def memory(self) -> Tuple[int, int]:
        """Free and total bytes, over all processes. On a Jetson this is the system's memory."""
        with self.active():
            free, total = self.driver.mem_get_info()
        return free, total

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except self.driver.MemoryError as error:
            message = "the GPU is out of memory ({}): stop other programs, or use a smaller --size"
            raise GpuError(message.format(error)) from error
        except self.driver.Error as error:
            raise GpuError("CUDA failed ({}). `yolov7sd doctor` checks the GPU".format(error)) from error


def open_device() -> Device:
    return _device(importlib.import_module("pycuda.driver"))


# One for the life of the process: PyCUDA's detach() leaves a primary context on the driver's stack, and
# TensorRT keeps state in the context after its last engine has gone.
_device = lru_cache(maxsize=None)(Device)
