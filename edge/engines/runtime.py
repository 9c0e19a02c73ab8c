"""Running a serialized engine, through the named tensor API (8.5 on) or the older index API."""

from typing import Any, Dict, List, Tuple

import numpy as np

from edge.cuda.errors import GpuError
from edge.cuda.workspace import Buffer, Workspace
from edge.engines.tensorrt_api import TensorRt


class Engine:
    """A loaded plan. Keep the device active, and close its executions before it."""

    def __init__(self, tensorrt: TensorRt, plan: bytes) -> None:
        self.tensorrt = tensorrt
        self._runtime = tensorrt.module.Runtime(tensorrt.logger)
        self.native = self._runtime.deserialize_cuda_engine(plan)
        if self.native is None:
            self.close()
            raise GpuError("TensorRT cannot load the engine: {}".format(tensorrt.take_errors()))
        self.has_named_api = hasattr(self.native, "num_io_tensors")

    def tensors(self) -> List[Tuple[str, Tuple[int, ...], Any]]:
        """Name, shape and numpy type of the input and each output, in binding order."""
        found = _named_tensors(self.native) if self.has_named_api else _indexed_tensors(self.native)
        data_type = self.tensorrt.module.DataType
        # Not tensorrt.nptype: before 8.5.3 it fails on numpy 1.24 and later.
        numpy_types = {int(data_type.FLOAT): np.float32, int(data_type.HALF): np.float16}
        for name, _, dtype in found:
            if int(dtype) not in numpy_types:
                raise GpuError("the engine's tensor {} is {}, expected FP32 or FP16".format(name, dtype))
        return [(name, tuple(shape), numpy_types[int(dtype)]) for name, shape, dtype in found]

    def close(self) -> None:
        self.native = None  # the runtime must outlive its engine
        self._runtime = None


class Execution:
    """An execution context bound, for life, to one stream and its own input and output buffers."""

    def __init__(self, engine: Engine, workspace: Workspace) -> None:
        self._engine, self._stream_handle = engine, workspace.stream.handle
        self.buffers: Dict[str, Buffer] = {
            name: workspace.allocate(shape, dtype) for name, shape, dtype in engine.tensors()
        }
        self._context = engine.native.create_execution_context()
        if self._context is None:
            raise GpuError("TensorRT cannot start the engine: {}".format(engine.tensorrt.take_errors()))
        if engine.has_named_api:
            for name, buffer in self.buffers.items():
                self._context.set_tensor_address(name, buffer.address)

    def enqueue(self) -> None:
        if self._engine.has_named_api:
            accepted = self._context.execute_async_v3(self._stream_handle)
        else:
            bindings = [buffer.address for buffer in self.buffers.values()]
            accepted = self._context.execute_async_v2(bindings, self._stream_handle)
        if not accepted:
            raise GpuError(
                "TensorRT could not run the engine: {}".format(self._engine.tensorrt.take_errors())
            )

    def close(self) -> None:
        self._context = None


def _named_tensors(native: Any) -> List[Tuple[str, Any, Any]]:
    names = [native.get_tensor_name(index) for index in range(native.num_io_tensors)]
    return [(name, native.get_tensor_shape(name), native.get_tensor_dtype(name)) for name in names]


def _indexed_tensors(native: Any) -> List[Tuple[str, Any, Any]]:
    return [
        (native.get_binding_name(index), native.get_binding_shape(index), native.get_binding_dtype(index))
        for index in range(native.num_bindings)
    ]
