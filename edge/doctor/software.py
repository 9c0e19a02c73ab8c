"""Python's libraries and the GPU stack, and proof that they detect what they should."""

import importlib
import logging
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Iterator

from edge.board.identity import read_board
from edge.command import log
from edge.cuda import stack
from edge.doctor.finding import FAIL, NOTE, OK, Finding

# Without the first group nothing runs. Each of the second serves one output or option.
_CORE = ("numpy", "onnx", "onnxruntime", "PIL", "psutil")
_OPTIONAL = ("yaml", "flask", "waitress", "prometheus_client", "paho.mqtt.client")


def install_cure() -> str:
    if read_board():
        return "use docker/jetson.sh, or the environment that `docker/make-venv.sh ~/yolov7sd-env` makes"
    return "run `pip install .` in the yolov7sd checkout"


def libraries() -> Iterator[Finding]:
    versions = []
    for name in _CORE + _OPTIONAL:
        try:
            module = importlib.import_module(name)
        except Exception as error:  # a half-installed library can raise anything
            detail = "{} does not load ({})".format(name, error)
            yield Finding(FAIL if name in _CORE else NOTE, "Libraries", detail, install_cure())
        else:
            if name in _CORE:
                versions.append("{} {}".format(name, module.__version__))
    if versions:
        yield Finding(OK, "Libraries", ", ".join(versions))


def gpu() -> Iterator[Finding]:
    """The stack's parts, then the self-test as far as they allow."""
    found = stack.probe()
    causes = {problem.part: problem for problem in found.problems}
    working = {stack.PYCUDA: found.pycuda, stack.TENSORRT: found.tensorrt}
    if found.gpu:
        working[stack.CUDA] = "{} on {}, capability {}.{}, {} INT8 hardware".format(
            found.gpu.cuda_driver,
            found.gpu.name,
            *found.gpu.capability,
            "with" if found.gpu.has_int8 else "no",
        )
    if found.nvcc:
        working[stack.NVCC] = "{} at {}".format(_nvcc_release(found.nvcc), found.nvcc)

    on_jetson = read_board() is not None
    for part in (stack.CUDA, stack.NVCC, stack.TENSORRT, stack.PYCUDA):
        if part not in causes:
            yield Finding(OK, part, working.get(part) or "the driver loads")
        elif part == stack.CUDA or on_jetson or stack.CUDA not in causes:
            yield Finding(FAIL if on_jetson else NOTE, part, causes[part].cause, causes[part].cure)
        else:  # A PC with no driver has no use for the other cures.
            yield Finding(NOTE, part, causes[part].cause)

    if found.gpu and found.nvcc:
        from edge.self_test import self_test

        log.setLevel(logging.INFO)  # so that a slow engine build shows that it is alive
        for check in self_test(with_engine=stack.TENSORRT not in causes):
            detail = "{}: {}".format(check.name, check.detail)
            if check.passed:
                yield Finding(OK, "GPU test", detail)
            else:
                yield Finding(FAIL, "GPU test", detail, "unless that names a cure, file this report as a bug")
    else:
        yield Finding(NOTE, "GPU test", "not run: it needs CUDA, nvcc and PyCUDA")


def reference() -> Iterator[Finding]:
    """ONNX Runtime is the backend where there is no TensorRT, and engines are checked against it."""
    import onnx

    from edge.detector import Detector
    from edge.synthetic import make_model, scene

    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "doctor.onnx")
        onnx.save(make_model(), str(model))
        with Detector(model, backend="onnxruntime") as detector:
            bright, dark = (len(detector.detect(picture).boxes) for picture in (scene(), scene() // 8))
    if bright and not dark:
        yield Finding(OK, "ONNX Runtime", "finds the test object, on " + detector.device)
    else:
        yield Finding(FAIL, "ONNX Runtime", "gives wrong detections on " + detector.device, install_cure())


def _nvcc_release(nvcc: str) -> str:
    output = subprocess.run([nvcc, "--version"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
    match = re.search(rb"release ([\d.]+)", output)
    return match.group(1).decode() if match else "an unknown release"
