"""The GPU path's own failure."""

from edge.errors import InferenceError


class GpuError(InferenceError):
    """CUDA or TensorRT could not do its part. The same model may still run on ONNX Runtime."""
