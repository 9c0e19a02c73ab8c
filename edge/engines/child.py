"""Starting the build worker, showing that it is alive, and explaining how it ended."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Dict, Tuple

import psutil

from edge.cache import cache_folder, fingerprint
from edge.cuda.errors import GpuError
from edge.cuda.stack import Target
from edge.engines.engine_file import EngineRecord, describe_target, read_plan, read_record
from edge.engines.plan import OUT_OF_MEMORY_CURE
from edge.errors import UserError

log = logging.getLogger("yolov7sd")

# The files in the worker's folder.
MODEL_FILE, PLAN_FILE, ERROR_FILE, OUTPUT_FILE = "model.onnx", "model.engine", "error.txt", "output.txt"
PROGRESS_SECONDS = 15.0
_ROOT = Path(__file__).resolve().parents[2]


def build_in_child(model: bytes, precision: str, target: Target) -> Tuple[bytes, EngineRecord]:
    """A checked plan for a serialized ONNX model of fixed size."""
    timing_cache = cache_folder() / "timings" / fingerprint(describe_target(target), target.gpu.cuda_driver)
    with tempfile.TemporaryDirectory(prefix="yolov7sd-") as name:
        folder = Path(name)
        (folder / MODEL_FILE).write_bytes(model)
        command = [sys.executable, "-m", "edge.engines.worker", name, precision, str(timing_cache)]
        with (folder / OUTPUT_FILE).open("wb") as output:
            # `-m` imports from the working folder first, so the worker is this very copy of the code.
            child = subprocess.Popen(
                command,
                cwd=str(_ROOT),
                env=_environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            _wait(child)
        finally:
            child.kill()
            child.wait()
        # The record is written last. With it there, a crash in a library's exit handler has cost nothing.
        with suppress(UserError):
            record = read_record(folder / PLAN_FILE)
            return read_plan(folder / PLAN_FILE, record, target), record
        raise GpuError(_explain(child.returncode, folder))


def _environment() -> Dict[str, str]:
    """Ours, with a PYTHONPATH that means the same from another folder."""
    entries = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return dict(os.environ, PYTHONPATH=os.pathsep.join(os.path.abspath(entry) for entry in entries))


def _wait(child: "subprocess.Popen[bytes]") -> None:
    start = time.monotonic()
    while True:
        with suppress(subprocess.TimeoutExpired):
            child.wait(PROGRESS_SECONDS)
            return
        minutes, seconds = divmod(int(time.monotonic() - start), 60)
        free_mb = psutil.virtual_memory().available >> 20
        log.info("Still building after %d:%02d, with %d MB of memory free.", minutes, seconds, free_mb)


def _explain(status: int, folder: Path) -> str:
    if (folder / ERROR_FILE).is_file():
        return (folder / ERROR_FILE).read_text(encoding="utf-8")
    if status == -signal.SIGKILL:
        return (
            "the engine build was killed, which is what Linux does when it is out of memory. "
            + OUT_OF_MEMORY_CURE
        )
    ending = (
        "crashed with " + signal.Signals(-status).name
        if status < 0
        else "ended with status {}".format(status)
    )
    last_lines = (
        (folder / OUTPUT_FILE).read_text(encoding="utf-8", errors="replace").strip().splitlines()[-3:]
    )
    return "the engine build {}. Its last words: {}".format(ending, " | ".join(last_lines) or "none")
