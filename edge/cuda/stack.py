"""Whether this machine can run the TensorRT path and, where it cannot, the cause and the cure."""

import ctypes
import importlib
import sys
from typing import Any, List, NamedTuple, Optional

from edge.board.identity import in_container, read_board
from edge.cuda.compiler import find_nvcc
from edge.cuda.device import Gpu, describe_gpu
from edge.cuda.errors import GpuError
from edge.cuda.graph import DRIVER_LIBRARY

CUDA, PYCUDA, TENSORRT, NVCC = "CUDA", "PyCUDA", "TensorRT", "nvcc"

_PIP_CURE = "run `pip install '.[gpu]'` in the yolov7sd checkout"
_DESKTOP_CURES = {
    CUDA: "if this machine has an NVIDIA GPU, install its Linux driver and check that `nvidia-smi` lists it",
    PYCUDA: _PIP_CURE,
    TENSORRT: _PIP_CURE,
    NVCC: "install the CUDA toolkit, and put its bin folder on the PATH",
}
_BOARD_CURES = {
    CUDA: "join the video group with `sudo usermod -aG video $USER`, then log in again",
    PYCUDA: "run `docker/make-venv.sh ~/yolov7sd-env` and use that environment, or use docker/jetson.sh",
    TENSORRT: "run `sudo apt install nvidia-jetpack`, and use JetPack's own python3 or a virtual environment "
    "made from it with --system-site-packages",
    NVCC: "run `sudo apt install nvidia-jetpack`",
}
_CONTAINER_CURE = (
    "start the container with docker/jetson.sh, which passes `--runtime nvidia`, "
    "and run `sudo apt install nvidia-jetpack` on the host if it lacks CUDA or TensorRT"
)


class Problem(NamedTuple):
    part: str  # CUDA, PYCUDA, TENSORRT or NVCC
    cause: str
    cure: str


class StackError(GpuError):
    def __init__(self, problem: Problem) -> None:
        super().__init__("TensorRT cannot run here: {0.cause}. Cure: {0.cure}".format(problem))
        self.problem = problem


class GpuStack(NamedTuple):
    """A part that is missing or broken is None. With no problems, the TensorRT path can start."""

    gpu: Optional[Gpu]
    tensorrt: Optional[str]  # its version
    pycuda: Optional[str]  # its version
    nvcc: Optional[str]  # its path
    problems: List[Problem]


class Target(NamedTuple):
    """What an engine is built for, and the only place where it runs."""

    gpu: Gpu
    tensorrt: str


def probe() -> GpuStack:
    """Look at each part. Never raises, and creates no CUDA context."""
    problems: List[Problem] = []

    def report(part: str, cause: str) -> None:
        cures = _BOARD_CURES if read_board() else _DESKTOP_CURES
        problems.append(
            Problem(part, cause, _CONTAINER_CURE if read_board() and in_container() else cures[part])
        )

    def load(part: str, module: str) -> Any:
        try:
            return importlib.import_module(module)
        except Exception as error:  # a half-installed binding can raise anything
            if isinstance(error, ModuleNotFoundError) and module.startswith(str(error.name)):
                report(part, "{} is not installed for Python {}.{}".format(part, *sys.version_info))
            else:
                report(part, "{} does not load ({})".format(part, error))
            return None

    try:
        ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        report(CUDA, "there is no NVIDIA driver ({} does not load)".format(DRIVER_LIBRARY))
    has_driver = not problems
    tensorrt, driver = load(TENSORRT, "tensorrt"), load(PYCUDA, "pycuda.driver")
    gpu = None
    if driver and has_driver:
        try:
            gpu = describe_gpu(driver)
        except driver.Error as error:
            report(CUDA, "CUDA cannot open a GPU ({})".format(error))
    nvcc = find_nvcc()
    if nvcc is None:
        report(NVCC, "nvcc, which compiles our kernels, is not installed")
    pycuda = driver and importlib.import_module("pycuda").VERSION_TEXT
    return GpuStack(gpu, tensorrt and tensorrt.__version__, pycuda, nvcc, problems)


def require_gpu() -> Target:
    """Raises StackError with the first problem and its cure, unless the TensorRT path can start."""
    stack = probe()
    if stack.problems:
        raise StackError(stack.problems[0])
    assert stack.gpu and stack.tensorrt
    return Target(stack.gpu, stack.tensorrt)
