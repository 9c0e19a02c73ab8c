"""A stand-in for the driver's graph calls. They are real C function pointers, so ctypes marshals to them."""

import sys
from ctypes import CFUNCTYPE, POINTER, c_int, c_size_t, c_ulonglong, c_void_p
from types import SimpleNamespace

import stand_in_machine as machine

INVALID_HANDLE, CAPTURE_INVALIDATED = 400, 901
HANDLE_OUT = POINTER(c_void_p)


def loader(real_loader):
    def load(name, *args, **kwargs):
        if name != "libcuda.so.1":
            return real_loader(name, *args, **kwargs)
        if machine.setting("no_driver"):
            raise OSError("libcuda.so.1: cannot open shared object file")
        return _library()

    return load


def _library():
    if sys.modules.get("pycuda.driver", True) is None:  # a machine with a driver and no PyCUDA
        return SimpleNamespace()
    from pycuda import driver

    library, objects = SimpleNamespace(), driver.graphs

    def export(name, *types):
        def register(function):
            def guarded(*arguments):
                try:
                    driver.need_context()
                    return function(*arguments) or 0
                except Exception as error:  # ctypes would swallow it
                    machine.note("misuse", "{}: {!r}".format(name, error))
                    return INVALID_HANDLE

            setattr(library, name, CFUNCTYPE(c_int, *types)(guarded))

        return register

    def keep(out, kind, work):
        out[0] = driver.new_handle()
        objects[out[0]] = {kind: work}

    @export("cuStreamBeginCapture_v2", c_void_p, c_int)
    def _(handle, mode):
        stream = driver.streams[handle]
        machine.forbid(mode != 1 or not stream.flags, "this capture would break other threads' CUDA calls")
        driver.thread.capture, stream.captured, stream.invalidated = stream, [], False

    @export("cuStreamEndCapture", c_void_p, HANDLE_OUT)
    def _(handle, graph):
        stream = driver.streams[handle]
        work, stream.captured, driver.thread.capture = stream.captured, None, None
        return CAPTURE_INVALIDATED if stream.invalidated else keep(graph, "graph", work)

    def instantiate(executable, graph, *_):
        keep(executable, "executable", objects[graph]["graph"])

    if machine.setting("cuda") >= 11040:
        export("cuGraphInstantiateWithFlags", HANDLE_OUT, c_void_p, c_ulonglong)(instantiate)
    else:
        export("cuGraphInstantiate", HANDLE_OUT, c_void_p, c_void_p, c_void_p, c_size_t)(instantiate)

    @export("cuGraphLaunch", c_void_p, c_void_p)
    def _(executable, handle):
        machine.calls["graph launches"] += 1
        driver.streams[handle].pending.extend(objects[executable]["executable"])

    @export("cuGraphDestroy", c_void_p)
    def _(graph):
        del objects.pop(graph)["graph"]

    @export("cuGraphExecDestroy", c_void_p)
    def _(executable):
        del objects.pop(executable)["executable"]

    return library
