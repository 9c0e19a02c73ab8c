"""A tiny model file, made without torch, that finds the bright areas of a picture."""

import onnx

from edge.synthetic import make_model, model_info, scene

__all__ = ["make_model", "model_info", "scene", "write_model"]


def write_model(path, *args, **kwargs):
    """Write `make_model(...)` to `path`, and return `path`."""
    onnx.save(make_model(*args, **kwargs), str(path))
    return path
