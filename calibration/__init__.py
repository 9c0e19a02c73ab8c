"""From a float model and sample pictures to an INT8 model whose loss of accuracy has been measured."""

import edge  # noqa: F401  (it switches off ONNX Runtime's telemetry, so it must be imported first)
