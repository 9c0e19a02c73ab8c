"""A stand-in for TensorRT that runs a "plan" on ONNX Runtime.

It offers the union of the old and new APIs, less every name that the chosen real version lacks.
"""

import enum
import json
import os
import signal
import time
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import stand_in_machine as machine
from pycuda import driver

__version__ = machine.setting("tensorrt")
_NAMES = json.loads((machine.FOLDER / "tensorrt_names.json").read_text())
_MAJOR = int(__version__.split(".")[0])
_OPERATORS = {"Add", "Cast", "Concat", "Constant", "Conv", "DequantizeLinear", "Gather", "Identity",
              "LeakyRelu", "MaxPool", "Mul", "QuantizeLinear", "Resize", "Sigmoid", "Slice"}  # fmt: skip


def _enum(name, **members):
    return enum.IntEnum(name, {key: value for key, value in members.items() if key in _NAMES[name]})


BuilderFlag = _enum("BuilderFlag", FP16=0, INT8=1, TF32=6)
DataType = _enum("DataType", FLOAT=0, HALF=1, INT8=2)
NetworkDefinitionCreationFlag = _enum("NetworkDefinitionCreationFlag", EXPLICIT_BATCH=0, STRONGLY_TYPED=1)
ProfilingVerbosity = _enum("ProfilingVerbosity", DETAILED=2)
if "MemoryPoolType" in _NAMES:
    MemoryPoolType = _enum("MemoryPoolType", WORKSPACE=0)


class _Held:
    """Has only the public names of the real class that it is named after."""

    def _check(self, name):
        real = next(kind.__name__ for kind in type(self).__mro__ if kind.__module__ == __name__)
        if not name.startswith("_") and name not in _NAMES[real]:
            raise AttributeError("{} of TensorRT {} has no {}".format(real, __version__, name))

    def __getattribute__(self, name):
        _Held._check(self, name)
        return super().__getattribute__(name)

    def __setattr__(self, name, value):
        _Held._check(self, name)
        super().__setattr__(name, value)


class ILogger(_Held):
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = range(5)

    def __init__(self):
        self._initialised = True


class ParserError(_Held):
    def __init__(self, index, operator):
        self.node, self.desc = lambda: index, lambda: "Plugin not found for " + operator


class OnnxParser(_Held):
    def __init__(self, network, logger):
        self._network, self._errors = network, []

    def parse(self, serialized):
        model = self._network.model = onnx.load_model_from_string(serialized)
        nodes = enumerate(model.graph.node)
        self._errors = [ParserError(i, node.op_type) for i, node in nodes if node.op_type not in _OPERATORS]
        self.num_errors = len(self._errors)
        return not self._errors

    def get_error(self, index):
        return self._errors[index]


class ITimingCache(_Held):
    def __init__(self, stored):
        self._stored = stored

    def serialize(self):
        return memoryview(self._stored + b"+")


class IBuilderConfig(_Held):
    def __init__(self):
        self._flags, self._workspace, self._timings = {BuilderFlag.TF32}, None, None
        self.set_flag, self.clear_flag = self._flags.add, self._flags.discard
        self.create_timing_cache = ITimingCache

    max_workspace_size = property(fset=lambda self, size: setattr(self, "_workspace", size))

    def set_memory_pool_limit(self, pool, pool_size):
        self._workspace = pool_size

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timings = cache._stored.decode()
        return not (cache._stored and machine.setting("refuse_timings"))


class Builder(_Held):
    def __init__(self, logger):
        driver.need_context()
        assert logger._initialised
        self._logger = logger
        self.create_builder_config = IBuilderConfig

    def create_network(self, flags):
        machine.forbid(_MAJOR < 10 and not flags & 1, "the ONNX parser needs an explicit batch")
        return SimpleNamespace(strongly_typed=_MAJOR > 10 or flags & 2)

    def build_serialized_network(self, network, config):
        graph, fault = network.model.graph, machine.setting("build_fault")
        flags = sorted(flag.name for flag in config._flags)
        quantized = any(node.op_type == "QuantizeLinear" for node in graph.node)
        half_weights = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in graph.initializer)
        facts = {"flags": flags, "quantized": quantized, "half_weights": half_weights}
        machine.note(
            "builds", dict(facts, workspace=config._workspace, timings=config._timings, pid=os.getpid())
        )
        time.sleep(machine.setting("build_seconds") or 0)
        if fault in ("SIGKILL", "SIGTERM"):
            print("the builder's last line", flush=True)
            os.kill(os.getpid(), getattr(signal, fault))
        if not all(dim.dim_value for dim in graph.input[0].type.tensor_type.shape.dim):
            fault = "Network has dynamic or shape inputs, but no optimization profile has been defined."
        if quantized and not network.strongly_typed and "INT8" not in flags:
            fault = "Int8 precision has been set for a layer, but int8 is not configured in the builder"
        if quantized and machine.setting("capability") in ([5, 3], [6, 2]):
            fault = "Networks with Q/DQ layers need a GPU with INT8 support"
        if fault:
            return self._logger.log(ILogger.ERROR, fault)
        return memoryview(_plan_header() + network.model.SerializeToString())


def _plan_header():
    return "{} {} {}\n".format(__version__, machine.setting("gpu"), machine.setting("plan_format")).encode()


class Runtime(_Held):
    def __init__(self, logger):
        self._logger = logger

    def deserialize_cuda_engine(self, plan):
        driver.need_context()
        if not plan.startswith(_plan_header()):
            return self._logger.log(
                ILogger.ERROR, "Serialization assertion failed: version tag does not match"
            )
        return ICudaEngine(plan[len(_plan_header()) :])


class _OnDevice(_Held):
    def __del__(self):
        if not driver.thread.contexts:
            machine.note("misuse", "{} was destroyed with no context current".format(type(self).__name__))


class ICudaEngine(_OnDevice):
    def __init__(self, serialized):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        self._session = onnxruntime.InferenceSession(serialized, options, providers=["CPUExecutionProvider"])
        # TensorRT promises no order, so this takes an awkward one.
        tensors = (self._session.get_inputs() + self._session.get_outputs())[::-1]
        self._shapes = {tensor.name: tuple(tensor.shape) for tensor in tensors}
        self._type = DataType[machine.setting("tensor_type") or "FLOAT"]

    num_io_tensors = num_bindings = property(lambda self: len(self._shapes))

    def get_tensor_name(self, index):
        return list(self._shapes)[index]

    get_binding_name = get_tensor_name

    def get_tensor_shape(self, name):
        return self._shapes[name]

    def get_binding_shape(self, index):
        return list(self._shapes.values())[index]

    def get_tensor_dtype(self, name):
        return self._type

    get_binding_dtype = get_tensor_dtype

    def create_execution_context(self):
        driver.unsafe_during_capture()
        return IExecutionContext(self)


class IExecutionContext(_OnDevice):
    def __init__(self, engine):
        self._engine, self._addresses, self._warm, self._stale_error = engine, {}, False, False
        self._capturable, self._damage = not machine.setting("no_capture"), machine.setting("output_damage")

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return True

    def execute_async_v2(self, bindings, stream_handle):
        return self._enqueue(dict(zip(self._engine._shapes, bindings)), stream_handle)

    def execute_async_v3(self, stream_handle):
        return self._enqueue(dict(self._addresses), stream_handle)

    def _enqueue(self, addresses, stream_handle):
        stream, session, shapes = driver.streams[stream_handle], self._engine._session, self._engine._shapes
        if stream.captured is not None and not (self._warm and self._capturable):
            stream.invalidated = self._stale_error = True
            return False
        if self._stale_error:  # as cudaGetLastError() would give it
            self._stale_error = False
            return False
        self._warm, damage = True, self._damage
        dtype = np.dtype(np.float16 if self._engine._type == DataType.HALF else np.float32)

        def tensor(name):
            size = int(np.prod(shapes[name])) * dtype.itemsize
            return driver.device_bytes(addresses[name], size).view(dtype).reshape(shapes[name])

        def run():
            names = [output.name for output in session.get_outputs()]
            for name, values in zip(
                names, session.run(names, {"images": tensor("images").astype(np.float32)})
            ):
                tensor(name)[...] = values
            if damage:
                tensor(names[-1])[0, 0] += float(damage)

        stream.enqueue("engine launches", run)
        return True
