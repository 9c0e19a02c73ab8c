"""A strict stand-in for the part of PyCUDA 2022.1 that we use.

Device memory is host memory, full of rubbish at first and fenced by guard bytes. Work on a stream runs only
when the stream is waited for, so a missing wait shows. Kernels are the real source, compiled for the CPU.
"""

import atexit
import ctypes
import itertools
import os
import struct
import threading
import time

import numpy as np
import stand_in_machine as machine

GUARD_BYTES, RUBBISH = 256, 0xFF


class Error(Exception):
    pass


class LogicError(Error):
    pass


class MemoryError(Error):
    pass


class _Thread(threading.local):
    def __init__(self):
        self.contexts, self.capture = [], None


thread = _Thread()
allocations, streams, graphs = {}, {}, {}
_handles = itertools.count(0x7F00_0000_0000)  # too wide for the C int that ctypes passes by default
_pushed = [0]


def new_handle():
    return next(_handles)


def need_context():
    machine.forbid(not thread.contexts, "no context is current in this thread")


def unsafe_during_capture():
    need_context()
    if thread.capture:
        thread.capture.invalidated = True
        raise LogicError("operation not permitted when stream is capturing")


def device_bytes(address, size):
    for start, allocation in list(allocations.items()):
        if start <= address and address + size <= start + allocation.bytes.size:
            return allocation.bytes[address - start :][:size]
    return machine.forbid(True, "{} bytes at {:#x} are not device memory".format(size, address))


def leaks():
    counts = {"allocations": len(allocations), "graphs": len(graphs), "pushed contexts": _pushed[0]}
    return {kind: count for kind, count in counts.items() if count}


@atexit.register
def _report_leaks():
    if leaks() and machine.FOLDER.exists():
        machine.note("misuse", "left at exit: {}".format(leaks()))


def init():
    if machine.setting("no_device"):
        raise Error("cuInit failed: no CUDA-capable device is detected")


def get_driver_version():
    return machine.setting("cuda")


def mem_get_info():
    need_context()
    return machine.setting("free_bytes"), 8 << 30


class Device:
    def __init__(self, number):
        assert number == 0

    def name(self):
        return machine.setting("gpu")

    def compute_capability(self):
        return tuple(machine.setting("capability"))

    def retain_primary_context(self):
        return Context()


class Context:
    def push(self):
        thread.contexts.append(self)
        with machine.lock:
            _pushed[0] += 1

    @staticmethod
    def pop():
        thread.contexts.pop()
        with machine.lock:
            _pushed[0] -= 1


class DeviceAllocation:
    def __init__(self, size):
        self._fenced = np.full(size + 3 * GUARD_BYTES, RUBBISH, np.uint8)
        self._start = GUARD_BYTES + -self._fenced.ctypes.data % 256
        self.bytes = self._fenced[self._start :][:size]
        allocations[int(self)] = self

    def __int__(self):
        return self.bytes.ctypes.data

    def free(self):
        unsafe_during_capture()
        del allocations[int(self)]
        self.bytes[:] = RUBBISH
        machine.forbid((self._fenced != RUBBISH).any(), "a kernel wrote outside its buffer")


def mem_alloc(size):
    unsafe_during_capture()
    machine.calls["allocations"] += 1
    if size > machine.setting("free_bytes"):
        raise MemoryError("cuMemAlloc failed: out of memory")
    return DeviceAllocation(size)


class _Pinned(np.ndarray):
    pass


def pagelocked_empty(shape, dtype):
    unsafe_during_capture()
    machine.calls["allocations"] += 1
    return np.full(shape, 0x5A, dtype).view(_Pinned)


class Stream:
    def __init__(self, flags=0):
        need_context()
        self.flags, self.handle = flags, new_handle()
        self.pending, self.captured, self.invalidated = [], None, False
        streams[self.handle] = self

    def enqueue(self, kind, work):
        need_context()
        if self.captured is None:
            machine.calls[kind] += 1
            self.pending.append(work)
        elif self.invalidated:
            raise LogicError("operation failed due to a previous error during capture")
        else:
            self.captured.append(work)

    def synchronize(self):
        unsafe_during_capture()
        with machine.lock:
            machine.calls["waits"] += 1
            while self.pending:
                self.pending.pop(0)()


class Event:
    def __init__(self):
        need_context()
        self._time = None

    def record(self, stream):
        self._time = None
        stream.enqueue("events", lambda: setattr(self, "_time", time.perf_counter()))

    def time_since(self, start):
        return (self._time - start._time) * 1000


def _host_bytes(array):
    machine.forbid(not array.flags.c_contiguous, "PyCUDA copies only contiguous arrays")
    return np.asarray(array).reshape(-1).view(np.uint8)


def memcpy_htod_async(address, source, stream):
    data = _host_bytes(source) if isinstance(source, _Pinned) else _host_bytes(source).copy()
    stream.enqueue("uploads", lambda: np.copyto(device_bytes(address, data.size), data))


def memcpy_dtoh_async(destination, address, stream):
    machine.forbid(thread.capture and not isinstance(destination, _Pinned), "a graph needs pinned memory")

    def copy():
        machine.calls["bytes downloaded"] += destination.nbytes
        _host_bytes(destination)[:] = device_bytes(address, destination.nbytes)

    stream.enqueue("downloads", copy)


def memset_d32_async(address, value, count, stream):
    stream.enqueue("memsets", lambda: device_bytes(address, 4 * count).view(np.uint32).fill(value))


def module_from_buffer(cubin):
    need_context()
    architecture = "sm_{}{}".format(*machine.setting("capability"))
    machine.forbid(cubin != "-arch={}\n".format(architecture).encode(), "no kernel image for " + architecture)
    return Module()


class Module:
    def get_function(self, name):
        return Function(name)


class Function:
    def __init__(self, name):
        self._name, self._reverse = name.encode(), bool(machine.setting("reverse_threads"))
        self._launch = ctypes.CDLL(os.environ["STAND_IN_KERNELS"]).launch
        self._launch.restype = ctypes.c_char_p

    def prepare(self, arg_types):
        self._format = arg_types
        return self

    def prepared_async_call(self, grid, block, stream, *arguments):
        legal = type(grid) is type(block) is tuple and all(type(side) is int for side in grid + block)
        machine.forbid(not legal or len(block) != 3 or np.prod(block) > 1024, "bad launch shape")
        packed, shape = struct.pack(self._format, *arguments), (ctypes.c_uint * 4)(*grid, *block[:2])

        def run():
            machine.calls["kernels run"] += 1
            problem = self._launch(self._name, shape, packed, ctypes.c_size_t(len(packed)), self._reverse)
            machine.forbid(problem, "{}: {}".format(self._name, problem))

        stream.enqueue("kernel launches", run)
