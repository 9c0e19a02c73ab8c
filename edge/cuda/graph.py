"""CUDA graphs through the driver's C API, since PyCUDA has no calls for them."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_ulonglong, c_void_p
from typing import Any, Callable

from edge.cuda.errors import GpuError

DRIVER_LIBRARY = "libcuda.so.1"
# Other threads may go on allocating and synchronising while this one captures.
_THREAD_LOCAL_CAPTURE = 1


class CudaGraph:
    """Whatever `enqueue` puts on `stream`, recorded so that one call launches it all.

    Run `enqueue` once beforehand, so that TensorRT has finished its lazy setup. Keep the device active.
    Raises GpuError if the work cannot be captured, and leaves the stream usable.
    """

    def __init__(self, stream: Any, enqueue: Callable[[], None]) -> None:
        self._library = ctypes.CDLL(DRIVER_LIBRARY)
        self._stream, self._executable = c_void_p(stream.handle), c_void_p()
        graph = c_void_p()
        self._call("cuStreamBeginCapture_v2", self._stream, c_int(_THREAD_LOCAL_CAPTURE))
        try:
            try:
                enqueue()
            finally:
                status = self._library.cuStreamEndCapture(self._stream, byref(graph))
            _check("cuStreamEndCapture", status)
            if hasattr(self._library, "cuGraphInstantiateWithFlags"):
                self._call("cuGraphInstantiateWithFlags", byref(self._executable), graph, c_ulonglong(0))
            else:
                self._call("cuGraphInstantiate", byref(self._executable), graph, None, None, c_size_t(0))
        finally:
            if graph:
                self._library.cuGraphDestroy(graph)

    def launch(self) -> None:
        self._call("cuGraphLaunch", self._executable, self._stream)

    def close(self) -> None:
        self._library.cuGraphExecDestroy(self._executable)

    def _call(self, name: str, *arguments: Any) -> None:
        if not hasattr(self._library, name):
            raise GpuError("this CUDA driver has no {}".format(name))
        _check(name, getattr(self._library, name)(*arguments))


def _check(name: str, status: int) -> None:
    if status:
        raise GpuError("{} failed with CUDA error {}".format(name, status))
