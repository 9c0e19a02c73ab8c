"""The child process that builds and checks one engine: `python -m edge.engines.worker FOLDER ...`.

A build takes gigabytes that TensorRT never gives back, and can be killed or crash. Here, neither harms
the program that asked for it.
"""

import ctypes
import hashlib
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from edge.board.identity import read_board
from edge.cuda.device import Device, open_device
from edge.cuda.stack import Target
from edge.engines.check import check_plan
from edge.engines.child import ERROR_FILE, MODEL_FILE, PLAN_FILE
from edge.engines.engine_file import EngineRecord, describe_target, write_engine
from edge.engines.plan import build_plan
from edge.engines.tensorrt_api import open_tensorrt
from edge.errors import UserError
from edge.graph_edits import image_input
from edge.model_file import load_model

_MIB = 1 << 20
_PR_SET_PDEATHSIG = 1


def workspace_bytes(device: Device) -> int:
    """A quarter of free memory: the builder needs the rest for its libraries and its trial tensors."""
    # On a Jetson, CUDA counts the page cache as used, although the kernel will give it up.
    free: int = psutil.virtual_memory().available if read_board() else device.memory()[0]
    return min(max(free // 4, 64 * _MIB), 4096 * _MIB)


def main(folder: str, precision: str, timing_cache: str) -> int:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))  # never outlive the parent
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, be the one to go
    try:
        model, info = load_model(Path(folder, MODEL_FILE))
        tensorrt, device = open_tensorrt(), open_device()
        with device.active():
            plan = build_plan(tensorrt, model, precision, workspace_bytes(device), Path(timing_cache))
        measured = check_plan(device, tensorrt, plan, model, precision)
        height, width = (dim.dim_value for dim in image_input(model.graph).type.tensor_type.shape.dim[2:])
        built_for = describe_target(Target(device.gpu, tensorrt.module.__version__))
        record = EngineRecord(
            info, (width, height), precision, built_for, hashlib.sha256(plan).hexdigest(), measured
        )
        write_engine(Path(folder, PLAN_FILE), plan, record)
    except (UserError, OSError) as error:
        Path(folder, ERROR_FILE).write_text(str(error), encoding="utf-8", errors="replace")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
