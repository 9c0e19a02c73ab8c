"""TensorRT's module and logger."""

import collections
import importlib
import logging
from functools import lru_cache
from typing import Any, Deque

log = logging.getLogger("yolov7sd")


class TensorRt:
    """Calls that fail return None or False, and give their reason only to the logger. This keeps it."""

    def __init__(self, module: Any) -> None:
        self.module = module
        errors: Deque[str] = collections.deque(maxlen=4)
        self._errors = errors
        failures = (module.ILogger.INTERNAL_ERROR, module.ILogger.ERROR)

        class Logger(module.ILogger):
            def __init__(self) -> None:
                module.ILogger.__init__(self)  # skipping this crashes the binding

            def log(self, severity: Any, message: str) -> None:
                log.debug("TensorRT: %s", message)
                if severity in failures:
                    errors.append(message.strip())

        self.logger = Logger()

    def take_errors(self) -> str:
        """The last errors logged since the previous call."""
        text = "; ".join(self._errors) or "TensorRT gave no reason"
        self._errors.clear()
        return text


def open_tensorrt(name: str = "tensorrt") -> TensorRt:
    return _tensorrt(importlib.import_module(name))


# TensorRT keeps the first logger that it is given for the life of the process.
_tensorrt = lru_cache(maxsize=None)(TensorRt)
